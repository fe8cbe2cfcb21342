# No object with static storage may have a destructor: it would run after `main`, in no useful order, and beside threads
# that are still at work. gcc has no warning for that, but an object file that registers one must name __cxa_atexit.

if(CMAKE_SCRIPT_MODE_FILE)
  execute_process(COMMAND ${NM} -A -u ${OBJECTS} OUTPUT_VARIABLE symbols ERROR_QUIET)
  string(REPLACE "\n" ";" offenders "${symbols}")
  list(FILTER offenders INCLUDE REGEX " _*(cxa_|cxa_thread_)?atexit$")
  if(offenders)
    list(JOIN offenders "\n" offenders)
    message(FATAL_ERROR "These files have a destructor that would run at exit:\n${offenders}")
  endif()
  return()
endif()

function(ortolan_reject_static_destructors target)
  add_custom_command(TARGET ${target} PRE_LINK VERBATIM
                     COMMAND ${CMAKE_COMMAND} -DNM=${CMAKE_NM}
                             "-DOBJECTS=$<FILTER:$<TARGET_OBJECTS:${target}>,EXCLUDE,\\.[gp]ch$>"
                             -P ${CMAKE_CURRENT_FUNCTION_LIST_FILE})
endfunction()
