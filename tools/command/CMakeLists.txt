add_executable(cumemshim_command diff.cc doctor.cc doctor_probe.cc group_listener.cc inputs.cc launch.cc
               lines.cc main.cc output.cc report.cc run.cc screen.cc signal_relay.cc stand_in.cc top.cc
               tree_summary.cc witness.cc)
target_link_libraries(cumemshim_command PRIVATE cumemshim_reporter cli11_headers libdw
                      ${CMAKE_DL_LIBS})
target_compile_definitions(cumemshim_command PRIVATE CUMEMSHIM_VERSION="${PROJECT_VERSION}")
target_link_options(cumemshim_command PRIVATE -static-libstdc++ LINKER:--gc-sections)
set_target_properties(cumemshim_command PROPERTIES OUTPUT_NAME cumemshim)
