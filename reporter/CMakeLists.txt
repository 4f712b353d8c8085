add_library(cumemshim_reporter STATIC
  build/build_report.cc
  build/load_criteria.cc
  findings/frameworks.cc
  findings/growth.cc
  findings/holders_over_time.cc
  findings/layers.cc
  findings/roles.cc
  findings/training_advice.cc
  findings/holders.cc
  findings/leaks.cc
  findings/merge.cc
  findings/oom_context.cc
  findings/origin.cc
  findings/site_index.cc
  findings/stalls.cc
  findings/system_ram.cc
  formats/formats.cc
  formats/headings.cc
  formats/html.cc
  formats/json.cc
  formats/junit.cc
  formats/lines.cc
  formats/markdown.cc
  formats/metrics.cc
  formats/pprof.cc
  formats/text.cc
  formats/text_baseline.cc
  formats/text_driver.cc
  formats/text_events.cc
  formats/text_findings.cc
  formats/text_frameworks.cc
  formats/text_job.cc
  formats/text_notes.cc
  formats/text_oom_context.cc
  formats/text_survival.cc
  formats/text_tables.cc
  formats/text_util.cc
  formats/trace.cc
  gates/baseline.cc
  gates/suppressions.cc
  gates/verdict.cc
  io/files.cc
  io/job.cc
  io/report_paths.cc
  io/run_mailbox.cc
  settings/report_format.cc
  settings/settings.cc
  settings/size.cc
  settings/spelling.cc
  state/ending.cc
  state/liveness.cc
  state/low_water.cc
  state/state_folder.cc
  state/state_reader.cc
  symbols/elf_file.cc
  symbols/names.cc
  symbols/source_lines.cc
  symbols/static_runtime.cc
  symbols/symbolizer.cc)
target_link_libraries(cumemshim_reporter PUBLIC cumemshim_pool PRIVATE json_headers zlib_static)

# Joins files of the HTML report into one string literal, which formats/html.cc includes.
function(embed_page name)
  set(text "")
  foreach(part ${ARGN})
    file(READ "formats/page/${part}" contents)
    string(APPEND text "${contents}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "formats/page/${part}")
  endforeach()
  file(CONFIGURE OUTPUT "page/${name}.inc" CONTENT "R\"page(@text@)page\"\n" @ONLY)
endfunction()
embed_page(markup page.html)
embed_page(style page.css)
embed_page(script elements.js findings.js holders.js timeline.js flame.js map.js table.js main.js)
target_include_directories(cumemshim_reporter PRIVATE "${CMAKE_CURRENT_BINARY_DIR}")
