# The kernels for instruction sets that no machine or emulator here has, compiled from the same source over scalar models
# of the instructions. Their tables take the place of the library's, and the kernels' usual tests run on them.
add_executable(modelled_tests EXCLUDE_FROM_ALL models.cc ../core/main.cc ../core/kernels/int8_convolution_test.cc
               ../core/kernels/low_bit_test.cc ../core/kernels/storage_test.cc)
target_include_directories(modelled_tests PRIVATE .. ../core)
target_include_directories(modelled_tests SYSTEM PRIVATE ${DOCTEST_INCLUDE_DIR})
target_compile_definitions(modelled_tests PRIVATE DOCTEST_CONFIG_SUPER_FAST_ASSERTS SupportedIsas=ModelledIsas)
target_compile_options(modelled_tests PRIVATE -O0)
set_property(SOURCE models.cc PROPERTY COMPILE_OPTIONS -O2)
target_link_libraries(modelled_tests PRIVATE ortolan_core)

function(ortolan_add_model features header)
  string(TOLOWER ${features} name)
  get_target_property(sources ortolan_${name} SOURCES)
  add_library(modelled_${name} OBJECT EXCLUDE_FROM_ALL ${sources})
  target_include_directories(modelled_${name} PRIVATE .. ../../core ../../core/include)
  target_compile_definitions(modelled_${name} PRIVATE ORTOLAN_ISA=${name} ORTOLAN_ISA_FEATURES=k${features}
                             ORTOLAN_ISA_HEADER="modelled/${header}")
  target_compile_options(modelled_${name} PRIVATE -O1 -ffp-contract=off ${ARGN})
  target_link_libraries(modelled_tests PRIVATE modelled_${name})
endfunction()

if(TARGET ortolan_amx)
  ortolan_add_model(AvxVnni avx_vnni.h -march=x86-64-v3)
  ortolan_add_model(Amx amx.h)
endif()
