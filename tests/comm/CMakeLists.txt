add_library(comm_cases STATIC cases/cases.cpp)
target_include_directories(comm_cases PUBLIC ${PROJECT_SOURCE_DIR}/tests)
target_compile_options(comm_cases PRIVATE -O1 ${PLAIT_WARNINGS})
target_link_libraries(comm_cases PUBLIC plait_comm)

plait_test(comm comm_cases torch)

# The program that test_launch.py starts. It has the launcher without the rest of the trainer.
file(GLOB launcher CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/src/train/launch*.cpp)
add_executable(launch_probe probe/probe.cpp ${launcher})
target_compile_options(launch_probe PRIVATE ${PLAIT_WARNINGS})
target_link_libraries(launch_probe PRIVATE comm_cases)

add_subdirectory(sanitized)
