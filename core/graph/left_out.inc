// What this build leaves out: nothing. A minimal build puts a list of its own in this file's place.
