{
  global: TF_Init*; zentf_*;
  local: *;
};
