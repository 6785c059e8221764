cmake_minimum_required(VERSION 3.16)
project(zentf_example CXX)

# From the unpacked archive of `make cpp-package`: -DCMAKE_PREFIX_PATH=path/to/zentf-cpp-VERSION
find_package(zentf REQUIRED)

set(TENSORFLOW_DIR "" CACHE PATH "The tensorflow folder of an installed pip wheel")
if(NOT EXISTS "${TENSORFLOW_DIR}/libtensorflow_cc.so.2")
  message(FATAL_ERROR "Set TENSORFLOW_DIR to the tensorflow folder of an installed pip wheel.")
endif()
find_package(Threads REQUIRED)

add_executable(serve serve.cc)
target_compile_features(serve PRIVATE cxx_std_17)
# As the wheel itself was built.
target_compile_definitions(serve PRIVATE NDEBUG _GLIBCXX_USE_CXX11_ABI=1 EIGEN_MAX_ALIGN_BYTES=64)
target_include_directories(serve SYSTEM PRIVATE "${TENSORFLOW_DIR}/include")
target_link_libraries(serve PRIVATE
  zentf::zentf
  "${TENSORFLOW_DIR}/libtensorflow_cc.so.2"
  "${TENSORFLOW_DIR}/libtensorflow_framework.so.2"
  Threads::Threads)
