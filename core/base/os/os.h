#pragma once

// What the core asks of the operating system, besides files. posix/ and windows/ each implement it.

#include <cstddef>
#include <cstdint>
#include <cstdio>
#include <ctime>
#include <mutex>
#include <span>
#include <string>
#include <string_view>
#include <thread>

namespace ortolan::os {

// The value of an environment variable, or "" when it is not set.
std::string Variable(const char* name);

void WriteToStandardError(std::string_view text);

// Creates a file to write to. Gives null and sets errno if it cannot, or if the file exists.
std::FILE* OpenNewFile(const std::string& path);

int64_t ProcessId();
std::tm LocalTime(std::time_t time);

// Fills the bytes with random numbers that nobody can predict, and returns whether it could.
bool FillRandom(std::span<std::byte> bytes);

// A steady clock that is cheap to read and good to a few milliseconds.
int64_t CoarseMilliseconds();

// How many threads this process can keep busy, given its CPU affinity and its cgroup's quota.
int UsableCores();

// How many more bytes this process can fill before the system would kill something.
uint64_t AvailableMemory();

// The size in bytes of one core's data cache at level 1 or 2, or 0 where the system does not say.
int64_t CacheSize(int level);

// Whether the system says that this is an Arm processor with the dot-product instructions, or with i8mm.
bool HasArmDotProduct();
bool HasArmInt8Matrices();

// Asks for this process to be allowed AMX's tile registers, which the processor must have. Linux then puts 8 KiB more
// on the stack of a signal handler, and so refuses if a thread has a small stack for those.
bool RequestAmxTiles();

// Pages straight from the system, which take memory only once written. Returns null on failure.
void* MapPages(size_t bytes);
void UnmapPages(void* pages, size_t bytes);

// Asks malloc to give the memory that it keeps for reuse back to the system. It can take milliseconds.
void ReturnFreeMemory();

// Whether MapPages gives pages of 2 MiB, of which UnmapPages can take back each 4 KiB.
bool HasHugePages();

// Starts a thread with all signals blocked, since signals are for the host program to handle.
std::thread StartThread(void (*body)(void*), void* argument);

// A counter that rises by one in a forked child, where the parent's other threads do not exist.
uint32_t ForkCount();

// A lock for brief changes to state that the whole process shares. A fork never leaves it held.
std::mutex& ProcessMutex();

}  // namespace ortolan::os
