#pragma once

// The C interface of an execution provider. A plug-in is a shared library that exports OrtolanGetProvider, and needs
// nothing of Ortolan but this header. docs/providers.md tells how to write one.
//
// The order of calls:  open, (create, claim..., compile..., run..., release..., destroy)..., close.
// allocate, free and copy come at any time between open and close, and probe before open.
//
// - Any thread may make any call, and calls may overlap, even runs of one region. A process may open a library more
//   than once, so keep its state in an OrtolanLibrary.
// - A call has finished its work when it returns: what it wrote is ready for any thread, stream or device.
// - No exception may leave a call. A failure is a code, with text in `message` that tells a user what to do.
// - A pointer that is passed to a call is good until that call returns.
// - Within a version, members are only added at the end of a struct that starts with its size. The first four of
//   OrtolanProvider stay in every version.

// NOLINTBEGIN(modernize-use-using): this is C.

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ORTOLAN_PROVIDER_VERSION 1

#ifdef _WIN32
#define ORTOLAN_PROVIDER_EXPORT __declspec(dllexport)
#else
#define ORTOLAN_PROVIDER_EXPORT __attribute__((visibility("default")))
#endif

typedef int32_t OrtolanStatus;
enum {
  ORTOLAN_OK = 0,
  ORTOLAN_FAIL = 1,              // The provider or its device is at fault, and the CPU might succeed.
  ORTOLAN_INVALID_ARGUMENT = 2,  // An input or an option is wrong.
  ORTOLAN_NOT_IMPLEMENTED = 3,
  ORTOLAN_OUT_OF_MEMORY = 4,
  ORTOLAN_STOPPED = 5,
};

// UTF-8, ended by a zero. It arrives empty.
typedef struct OrtolanMessage {
  char text[1024];
} OrtolanMessage;

// In place of a device's id, which counts from 0: the process's own memory.
enum { ORTOLAN_HOST = -1 };

// Dense and row-major, and aligned to the size of an element, which is of a whole number of bytes.
typedef struct OrtolanTensor {
  const void* data;  // Any value, null too, if there are no elements.
  const int64_t* shape;
  int32_t rank;
  int32_t type;  // As ONNX numbers them.
} OrtolanTensor;

typedef struct OrtolanWeight {
  const char* name;
  OrtolanTensor tensor;  // On the host.
} OrtolanWeight;

// A part of a model, as a model of its own.
//
// Functions are inlined, each node is in the form of the newest opset, constants are folded, and BatchNormalization is
// folded into Conv. Arithmetic on 16-bit constants is left, since its results must not be rounded. Nothing is fused
// yet, since what pays differs among devices. Nodes are in an order that can run. Every value has a unique name and, if
// anything reads it, a declared element type. A declared size is a fact, and so is that two axes of one name are equal;
// only a rank may be missing. Never shown are control flow, the user's custom operators, and nodes with a value that is
// no OrtolanTensor (a sequence, strings, 4-bit elements) unless that is a constant.
//
// Shape arithmetic is shown like all else. A provider that claims it, and computes it on the host inside its region,
// gets a model as one region. Otherwise the CPU does it, and reads a device tensor's shape without a copy.
//
// Constants of more than 1,024 bytes are not copied into the bytes: their initializers are marked as external data,
// and `weights` has them by name. A provider copies what it needs, and the host then frees its own.
typedef struct OrtolanGraph {
  size_t size;
  const void* onnx;  // A ModelProto.
  size_t onnx_size;
  const OrtolanWeight* weights;
  size_t weight_count;
  size_t node_count, input_count, output_count;
} OrtolanGraph;

typedef struct OrtolanOption {
  const char* key;
  const char* value;
} OrtolanOption;

typedef struct OrtolanSettings {
  size_t size;
  const OrtolanOption* options;  // The user's provider options. Ignore those that you do not know.
  size_t option_count;
  int32_t device;        // The option "device_id", or 0. It has been checked against the count.
  int32_t optimization;  // As onnxruntime numbers the levels: fuse from 2 on.
  int32_t threads;
} OrtolanSettings;

// The answer to an offer. A node that gets neither call is declined.
typedef struct OrtolanClaims {
  size_t size;
  void* host;
  void (*take)(void* host, size_t node);
  void (*decline)(void* host, size_t node, const char* reason);
} OrtolanClaims;

// What compile says of a region's inputs and outputs. The host fills in the defaults.
typedef struct OrtolanPlacement {
  size_t size;
  // For each input and each output, 1 if it lies on the host and 0 if on the session's device. The default is 0, or 1
  // for a provider without memory of its own. Copies are made around the region to suit.
  uint8_t* input_on_host;
  uint8_t* output_on_host;
  // For each output, the input whose address it may be given, as a key-value cache's present may be given its past's.
  // The default is -1, for none. That happens only where the caller has bound both to one buffer, with one shape.
  int64_t* output_shares_input;
} OrtolanPlacement;

// One run of a region. Sizes may differ in every run. Inputs are as declared, but check that they fit their nodes.
typedef struct OrtolanRun {
  size_t size;
  const OrtolanTensor* inputs;  // In the order of the graph's. They are never written, except through a shared output.
  size_t input_count;
  void* host;
  // Gives the memory of an output, of its declared type: the caller's own buffer if one is bound, else from allocate.
  // Call it once for each output, on the thread that called run. If it fails, return its status; the host has the text.
  OrtolanStatus (*output)(void* host, size_t output, const int64_t* shape, int32_t rank, void** data);
  // Not 0 once the caller wants the run to end with ORTOLAN_STOPPED. It is cheap, and any thread may ask.
  int32_t (*should_stop)(void* host);
} OrtolanRun;

// The plug-in defines these three as it likes.
typedef struct OrtolanLibrary OrtolanLibrary;  // Its state for the process, from open to close.
typedef struct OrtolanSession OrtolanSession;  // Its state for one session.
typedef struct OrtolanRegion OrtolanRegion;    // A compiled region.

typedef struct OrtolanProvider {
  size_t size;       // sizeof(OrtolanProvider)
  uint32_t version;  // ORTOLAN_PROVIDER_VERSION

  // 1 if a child of fork may go on using what its parent opened. Otherwise the child makes no call, not even free.
  uint32_t survives_fork;
  const char* name;    // As in "CUDAExecutionProvider".
  const char* vendor;  // As in "NVIDIA".
  // Its memory, as OrtValue names it ("cuda") and as DLPack numbers it (2). Null and 0 for a provider that works in
  // the host's memory, which may leave allocate, free and copy null too.
  const char* memory;
  int32_t dlpack_device_type;

  // Finds the devices. It fails, saying what to install, unless there is one on which a model could really run.
  OrtolanStatus (*open)(OrtolanLibrary** library, int32_t* device_count, OrtolanMessage* message);
  // Everything else has been released, and the library is unloaded next: leave no thread running.
  void (*close)(OrtolanLibrary* library);

  // For every tensor that enters or leaves a region, so keep a pool. `bytes` is never 0. Align to 64 bytes or more.
  OrtolanStatus (*allocate)(OrtolanLibrary* library, int32_t device, size_t bytes, void** data,
                            OrtolanMessage* message);
  // Another library, such as PyTorch, may have been lent the block, and may have queued work that still reads it.
  void (*free)(OrtolanLibrary* library, int32_t device, void* data, size_t bytes);
  // One side may be ORTOLAN_HOST. Device memory may be another library's, such as a PyTorch tensor's.
  OrtolanStatus (*copy)(OrtolanLibrary* library, void* to, int32_t to_device, const void* from, int32_t from_device,
                        size_t bytes, OrtolanMessage* message);

  OrtolanStatus (*create)(OrtolanLibrary* library, const OrtolanSettings* settings, OrtolanSession** session,
                          OrtolanMessage* message);
  void (*destroy)(OrtolanSession* session);

  // Offers the nodes that no earlier provider took: once for the main graph, and once for each body of control flow.
  OrtolanStatus (*claim)(OrtolanSession* session, const OrtolanGraph* offer, const OrtolanClaims* claims,
                         OrtolanMessage* message);
  // Claimed nodes are merged into as few regions as can run without a cycle. Any subset of them may be one.
  OrtolanStatus (*compile)(OrtolanSession* session, const OrtolanGraph* graph, const OrtolanPlacement* placement,
                           OrtolanRegion** region, OrtolanMessage* message);
  OrtolanStatus (*run)(OrtolanRegion* region, const OrtolanRun* run, OrtolanMessage* message);
  void (*release)(OrtolanRegion* region);

  // The rest may be null.

  // Answers as open would, but starts no driver, so that a process which only lists providers can still fork. With
  // ORTOLAN_NOT_IMPLEMENTED, or without this function, the library is opened instead.
  OrtolanStatus (*probe)(int32_t* device_count, OrtolanMessage* message);
  // Waits for work that the caller has queued on the session's device. With `all` 0, it starts each run of a model, and
  // waits for the queues that the session is known to share. With 1, the user has asked to wait for every queue.
  OrtolanStatus (*synchronize)(OrtolanSession* session, int32_t all, OrtolanMessage* message);
} OrtolanProvider;

// Returns a table that lasts as long as the library is loaded. It must not touch a driver: open does that.
ORTOLAN_PROVIDER_EXPORT const OrtolanProvider* OrtolanGetProvider(void);

#ifdef __cplusplus
}
#endif

// NOLINTEND(modernize-use-using)
