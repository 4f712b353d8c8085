add_executable(cumemshim_command doctor.cc doctor_probe.cc launch.cc lines.cc main.cc report.cc
                                 run.cc tree_summary.cc witness.cc)
target_link_libraries(cumemshim_command PRIVATE cumemshim_reporter CLI11::CLI11 libdw
                      ${CMAKE_DL_LIBS})
target_compile_definitions(cumemshim_command PRIVATE CUMEMSHIM_VERSION="${PROJECT_VERSION}")
target_link_options(cumemshim_command PRIVATE -static-libstdc++ LINKER:--gc-sections)
set_target_properties(cumemshim_command PROPERTIES OUTPUT_NAME cumemshim)
