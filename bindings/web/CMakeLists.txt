# The WebAssembly modules, with and without relaxed SIMD, which differ only in their kernels. scripts/build.js runs this.

add_library(ortolan_web OBJECT src/exports.cc src/threads.cc src/values.cc)
target_link_libraries(ortolan_web PUBLIC ortolan_core)
target_compile_options(ortolan_web PRIVATE -Os)

function(ortolan_add_module name kernels)
  add_executable(${name})
  target_link_libraries(${name} PRIVATE ortolan_web ${kernels})
  set_target_properties(${name} PROPERTIES SUFFIX .wasm)
  # Only the linker's output is wanted, since lib/system.js takes the place of Emscripten's JavaScript. The stack comes
  # first, so that an overflow traps.
  target_link_options(${name} PRIVATE --oformat=bare -Wno-experimental --no-entry -sALLOW_MEMORY_GROWTH -sINITIAL_MEMORY=16MB
                      -sMAXIMUM_MEMORY=4GB -sSTACK_SIZE=8MB -sFILESYSTEM=0 -Wno-pthreads-mem-growth -Wl,--stack-first
                      -Wl,--compress-relocations -Wl,--strip-all)
endfunction()

ortolan_add_module(simd ortolan_baseline)
ortolan_add_module(relaxed ortolan_relaxed)
