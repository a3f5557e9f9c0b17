add_subdirectory(engine)
add_subdirectory(diagnosis)
add_subdirectory(port)
add_subdirectory(schedule)
add_subdirectory(python)
add_subdirectory(cli)

# What a user of Python subjects needs, and what subjects in C++ need as well.
add_custom_target(product)
add_dependencies(product gradparity _engine _models)
add_custom_target(native)
