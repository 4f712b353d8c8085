add_library(cumemshim_pool STATIC
  budget/allowance.cc
  budget/graph_room.cc
  figures.cc
  fragmentation.cc
  ledger/block_map.cc
  ledger/device_account.cc
  ledger/estimator.cc
  ledger/granule_cover.cc
  ledger/graph_plans.cc
  ledger/growth_watch.cc
  ledger/ledger.cc
  ledger/object_table.cc
  ledger/virtual_memory.cc
  region/event_log.cc
  region/low_water.cc
  region/pool_table.cc
  region/repair.cc
  region/site_table.cc
  settings/parsers.cc
  settings/settings.cc
  settings/size.cc
  snapshot.cc
  survey.cc
  tracking_pool.cc
  units.cc)
target_link_libraries(cumemshim_pool PUBLIC abseil Threads::Threads)
