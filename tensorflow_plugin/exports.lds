{
  global: TF_Init*; zentf_*; CreateEpFactories; ReleaseEpFactory;
  local: *;
};
