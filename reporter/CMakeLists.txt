add_library(cumemshim_reporter STATIC
  findings/build_report.cc
  findings/growth.cc
  findings/holders.cc
  findings/leaks.cc
  findings/origin.cc
  findings/site_index.cc
  findings/stalls.cc
  findings/verdict.cc
  formats/json_reader.cc
  formats/json_writer.cc
  formats/lines.cc
  formats/phrases.cc
  formats/text.cc
  formats/text_driver.cc
  formats/text_events.cc
  formats/text_findings.cc
  formats/text_notes.cc
  formats/text_table.cc
  report_file.cc
  symbols/elf_file.cc
  symbols/names.cc
  symbols/source_lines.cc
  symbols/symbolizer.cc)
target_link_libraries(cumemshim_reporter PUBLIC cumemshim_pool PRIVATE nlohmann_json::nlohmann_json)
