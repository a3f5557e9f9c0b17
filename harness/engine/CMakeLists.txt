gradparity_part(engine USES gp_reports gp_kernels PRIVATE ${CMAKE_DL_LIBS})
