# The target `abseil`: the containers and strings, for private, static use.
add_library(abseil INTERFACE)
set(wanted absl::btree absl::cleanup absl::flat_hash_map absl::flat_hash_set absl::function_ref absl::span
           absl::str_format absl::strings)

# Programs that are only run here can have the distribution's.
if(CUMEMSHIM_SANITIZE)
  find_package(absl REQUIRED)
  target_link_libraries(abseil INTERFACE ${wanted})
  return()
endif()

set(BUILD_SHARED_LIBS OFF)
set(BUILD_TESTING OFF)
set(ABSL_PROPAGATE_CXX_STD ON)
add_subdirectory("${CUMEMSHIM_DEPS}/abseil" abseil EXCLUDE_FROM_ALL)
target_include_directories(abseil SYSTEM INTERFACE "${CUMEMSHIM_DEPS}/abseil")

# The hash maps can take a Cord for a key, which brings in three quarters of Abseil. Ours never do,
# so the sources of the rest make one archive.
set(unused "cord|crc|time|synchroniz|graphcycles|debugging|symbolize|stacktrace|demangle|sampler|biased|malloc")
set(seen "")
set(sources "")
while(wanted)
  list(POP_FRONT wanted library)
  if(library IN_LIST seen OR NOT library MATCHES "^absl::" OR library MATCHES "${unused}")
    continue()
  endif()
  list(APPEND seen ${library})
  get_target_property(needs ${library} INTERFACE_LINK_LIBRARIES)
  list(APPEND wanted ${needs})
  get_target_property(type ${library} TYPE)
  if(type STREQUAL STATIC_LIBRARY)
    get_target_property(files ${library} SOURCES)
    get_target_property(folder ${library} SOURCE_DIR)
    list(FILTER files INCLUDE REGEX "\\.cc$")
    list(TRANSFORM files PREPEND "${folder}/")
    list(APPEND sources ${files})
  endif()
endwhile()
add_library(abseil_parts STATIC ${sources})
target_include_directories(abseil_parts PRIVATE "${CUMEMSHIM_DEPS}/abseil")
target_compile_options(abseil_parts PRIVATE -w)
target_link_libraries(abseil INTERFACE abseil_parts)
