gradparity_part(recording USES gp_reports gp_kernels PRIVATE ${CMAKE_DL_LIBS})
