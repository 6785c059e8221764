# Defines zentf::zentf: the plugin, and the header <zentf/c_api.h>.
if(NOT TARGET zentf::zentf)
  get_filename_component(_zentf_prefix "${CMAKE_CURRENT_LIST_DIR}/../../.." ABSOLUTE)
  add_library(zentf::zentf SHARED IMPORTED)
  set_target_properties(zentf::zentf PROPERTIES
    IMPORTED_LOCATION "${_zentf_prefix}/lib/libzentf.so"
    IMPORTED_NO_SONAME TRUE
    INTERFACE_INCLUDE_DIRECTORIES "${_zentf_prefix}/include")
  unset(_zentf_prefix)
endif()
