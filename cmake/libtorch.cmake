# gradparity::libtorch: the LibTorch in GRADPARITY_TORCH_DIR.
#
# TorchConfig.cmake is not used: for a CUDA wheel it demands the CUDA Toolkit and links every CUDA
# library, which makes each start slow.
if(NOT EXISTS "${GRADPARITY_TORCH_DIR}/lib/libtorch_cpu.so")
  message(FATAL_ERROR "No LibTorch in '${GRADPARITY_TORCH_DIR}': install torch, or set GRADPARITY_TORCH_DIR")
endif()

# A torch that may have been built with the old std::string says which one it uses.
file(READ ${GRADPARITY_TORCH_DIR}/share/cmake/Torch/TorchConfig.cmake torch_config)
set(torch_abi 1)
if(torch_config MATCHES "_GLIBCXX_USE_CXX11_ABI=([01])")
  set(torch_abi ${CMAKE_MATCH_1})
endif()

# torch ships its own copies of fmt and other libraries, which would hide the ones that a program
# links. Only torch's own folders are put on the include path.
set(torch_headers ${CMAKE_BINARY_DIR}/view/libtorch)
file(MAKE_DIRECTORY ${torch_headers})
foreach(folder ATen c10 caffe2 torch)
  file(CREATE_LINK ${GRADPARITY_TORCH_DIR}/include/${folder} ${torch_headers}/${folder} SYMBOLIC)
endforeach()

add_library(gradparity::c10 SHARED IMPORTED)
set_target_properties(gradparity::c10 PROPERTIES
  IMPORTED_LOCATION ${GRADPARITY_TORCH_DIR}/lib/libc10.so)

add_library(gradparity::libtorch SHARED IMPORTED)
set_target_properties(gradparity::libtorch PROPERTIES
  IMPORTED_LOCATION ${GRADPARITY_TORCH_DIR}/lib/libtorch_cpu.so)
target_include_directories(gradparity::libtorch INTERFACE
  ${torch_headers} ${torch_headers}/torch/csrc/api/include)
target_compile_definitions(gradparity::libtorch INTERFACE _GLIBCXX_USE_CXX11_ABI=${torch_abi})
target_link_libraries(gradparity::libtorch INTERFACE gradparity::c10)
