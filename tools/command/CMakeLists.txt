add_executable(cumemshim_command
  child_process.cc
  diff.cc
  doctor/doctor.cc
  doctor/machine_record.cc
  doctor/probe.cc
  doctor/probe_driver.cc
  doctor/recording.cc
  doctor/reference_readings.cc
  doctor/request_copy.cc
  doctor/tour.cc
  doctor/trace.cc
  dwarf_lines.cc
  help.cc
  job_summary.cc
  main.cc
  output.cc
  preload.cc
  report.cc
  report_files.cc
  run.cc
  screen.cc
  signal_forwarder.cc
  top.cc
  warm.cc)
target_link_libraries(cumemshim_command PRIVATE cumemshim_reporter cli11_headers json_headers libdw
                      ${CMAKE_DL_LIBS})
target_compile_definitions(cumemshim_command PRIVATE CUMEMSHIM_VERSION="${PROJECT_VERSION}")
target_link_options(cumemshim_command PRIVATE -static-libstdc++ LINKER:--gc-sections)
# The driver must find the doctor's `ioctl`.
target_link_options(cumemshim_command PRIVATE LINKER:--export-dynamic-symbol=ioctl)
set_target_properties(cumemshim_command PROPERTIES OUTPUT_NAME cumemshim)
