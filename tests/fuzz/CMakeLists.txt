foreach(name read ort run)
  add_executable(fuzz_${name} fuzz_${name}.cc little_memory.cc)
  target_link_libraries(fuzz_${name} PRIVATE ortolan_core)
  target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer LINKER:--wrap=_ZN7ortolan2os15AvailableMemoryEv)
endforeach()

# The mutator's own coverage says nothing about a model.
target_sources(fuzz_run PRIVATE message.cc mutator.cc)
set_source_files_properties(message.cc mutator.cc PROPERTIES COMPILE_OPTIONS -fno-sanitize=all)
