gradparity_part(zoo USES gradparity::checkpoint gp_models)
# A model's time is spent inside LibTorch, so optimising this code would only slow the build.
target_compile_options(gp_zoo PRIVATE -O0)
gradparity_compile_together(gp_zoo)
set_source_files_properties(config.cpp safetensors.cpp PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
