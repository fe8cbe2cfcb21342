#pragma once

// What a WebAssembly module imports from the program that runs it, in place of a system. bindings/web provides these.

#include <cstddef>

#define ORTOLAN_IMPORT(name) __attribute__((import_module("os"), import_name(#name)))

namespace ortolan::os::host {

ORTOLAN_IMPORT(cores) int Cores();
ORTOLAN_IMPORT(mostMemory) double MostMemory();
ORTOLAN_IMPORT(log) void Log(const char* text, size_t length);
// Fills up to 64 KiB.
ORTOLAN_IMPORT(random) void Random(void* destination, size_t bytes);

// Only the thread that loads a model can reach its files.
// Writes the path that ResolvePath gives, and returns its length, or 0 if there is none or it does not fit.
ORTOLAN_IMPORT(resolve) size_t Resolve(const char* path, size_t length, char* resolved, size_t capacity);
// Gives a number for a regular file, which is valid until the load ends, or else -1.
ORTOLAN_IMPORT(open) int Open(const char* path, size_t length);
ORTOLAN_IMPORT(size) double Size(int file);
// Returns whether it read all of the bytes.
ORTOLAN_IMPORT(read) bool Read(int file, double offset, void* destination, size_t bytes);

}  // namespace ortolan::os::host
