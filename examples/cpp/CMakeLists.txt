cmake_minimum_required(VERSION 3.22)
project(parallel_blocks LANGUAGES CXX)

find_package(plait 0.1 REQUIRED)

add_executable(parallel_blocks parallel_blocks.cpp)
target_link_libraries(parallel_blocks PRIVATE plait::plait)
