# The threads transport's tests once more, under each sanitizer that the compiler has.
set(PLAIT_SANITIZERS address thread CACHE STRING "The sanitizers for the threads transport's tests")

include(CheckLinkerFlag)
set(source_dir ${PROJECT_SOURCE_DIR}/src)
file(GLOB sources CONFIGURE_DEPENDS ${source_dir}/comm/*.cpp)
list(FILTER sources EXCLUDE REGEX "/c10d[a-z_]*\\.cpp$")
# error.cpp leads, since all of fmt must be seen before any of it is used.
list(PREPEND sources ${source_dir}/base/error.cpp ${source_dir}/base/dtype.cpp host_device.cpp)

foreach(sanitizer IN LISTS PLAIT_SANITIZERS)
  check_linker_flag(CXX -fsanitize=${sanitizer} HAS_${sanitizer}_SANITIZER)
  if(NOT HAS_${sanitizer}_SANITIZER)
    message(WARNING "The compiler lacks the ${sanitizer} sanitizer, so its test is left out")
    continue()
  endif()

  set(name comm_${sanitizer}_sanitized)
  add_executable(test_${name} ${sources} ../cases/cases.cpp ../threads_test.cpp)
  # As one file, they share the time that the standard headers take to compile.
  set_target_properties(test_${name} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_include_directories(test_${name} PRIVATE ${source_dir} ${PROJECT_SOURCE_DIR}/tests)
  target_compile_options(test_${name} PRIVATE -Og -g1 -fsanitize=${sanitizer})
  target_link_options(test_${name} PRIVATE -fsanitize=${sanitizer})
  target_link_libraries(test_${name} PRIVATE fmt::fmt GTest::gtest_main Threads::Threads)
  add_test(NAME ${name} COMMAND test_${name} --gtest_brief=1)
endforeach()
