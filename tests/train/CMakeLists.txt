add_subdirectory(data)

plait_test(train plait_train)

# The Python tests find it beside `plait`.
add_library(faults MODULE faults/faults.cpp)
set_target_properties(faults PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY})
target_compile_options(faults PRIVATE ${PLAIT_WARNINGS})
target_link_libraries(faults PRIVATE ${CMAKE_DL_LIBS})
