// A libcuda.so.1 with no GPU behind it: the calls that gpurt makes, with the signatures and rules of cuda.h.
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop
#include <dlfcn.h>

#include <cstdio>
#include <mutex>
#include <utility>
#include <string>

#include "dependent.h"
#include "grid.h"
#include "memory.h"
#include "streams.h"
#include "strided.h"
#include "tensor_maps.h"

using namespace emulator;

struct CUctx_st {
    const char* name;
    int major, minor, multiprocessors, max_shared;
};
struct CUfunc_st {
    const Entry* entry;
    int device, static_shared, max_dynamic_shared, cluster_blocks;
};
struct CUmod_st {
    CUfunc_st function;
};
struct CUevent_st {
    int device;
    bool timed;
    Mark mark;
    bool captured = false, polled = false;
    std::shared_ptr<int64_t> reached_at;
    std::weak_ptr<Capture> capture;
    std::set<size_t> frontier;
};

// Python reads and writes this in place: keep it in step with State in __init__.py.
struct State {
    int64_t launches, captures, graph_replays, compiles, allocations, synchronizations;
    int64_t live_bytes, pinned_bytes, array_bytes, memory_limit, kernels_run, unplugged;
    int64_t dependent_launches, watches_every_launch, graph_nodes, graph_depth, node_updates, copies, does_nothing;
    int64_t map_encodings;
};
extern "C" {
__attribute__((visibility("default"))) State emulator_state;
}

namespace {

CUctx_st devices[] = {
    {"Emulated H100", 9, 0, 132, 232448},
    {"Emulated T4", 7, 5, 40, 65536},
    {"Emulated A10", 8, 6, 72, 101376},
    {"Emulated H100 with 2 multiprocessors", 9, 0, 2, 232448},
    {"Emulated V100", 7, 0, 80, 98304},
};
constexpr int device_count = std::size(devices);

State& state = emulator_state;
std::mutex mutex;
pid_t started_in;
AddressSpace memory;
DependentLaunch* running_dependent;
std::map<CUstream, std::shared_ptr<Stream>> streams;
int64_t milliseconds;  // The clock of events. Each kernel and each copy takes one, so that tests can predict it.
std::string fault;  // From a kernel, until a wait reports it. Unlike hardware, the device then works again.

thread_local std::vector<CUcontext> contexts;
thread_local CUstreamCaptureMode capture_mode = CU_STREAM_CAPTURE_MODE_GLOBAL;
thread_local std::string last_reason;

struct Refusal {
    CUresult status;
    std::string reason;
};

void require(bool condition, CUresult status, const char* reason) {
    if (!condition) throw Refusal{status, reason};
}

template <class Body> CUresult call(Body body) {
    try {
        require(started_in == getpid(), CUDA_ERROR_NOT_INITIALIZED, "cuInit was not called in this process");
        const std::lock_guard lock(mutex);
        body();
        return CUDA_SUCCESS;
    } catch (const Refusal& refusal) {
        last_reason = refusal.reason;
        return refusal.status;
    }
}

int current_device() {
    require(!contexts.empty(), CUDA_ERROR_INVALID_CONTEXT, "no context is current on this thread");
    return contexts.back() - devices;
}

CUstream new_stream(bool blocking, bool legacy) {
    static uintptr_t next_handle = 0x1000;
    std::erase_if(streams, [](const auto& entry) { return entry.second->destroyed && entry.second->queue.empty(); });
    auto stream = std::make_shared<Stream>();
    stream->device = current_device(), stream->blocking = blocking, stream->legacy = legacy;
    const auto handle = reinterpret_cast<CUstream>(next_handle += 16);
    streams[handle] = stream;
    return handle;
}

Stream& find_stream(CUstream handle) {
    static CUstream legacy[device_count];
    thread_local CUstream per_thread[device_count];
    if (!handle || handle == CU_STREAM_LEGACY || handle == CU_STREAM_PER_THREAD) {
        const bool is_legacy = handle != CU_STREAM_PER_THREAD;
        CUstream& known = (is_legacy ? legacy : per_thread)[current_device()];
        handle = known = known ? known : new_stream(!is_legacy, is_legacy);
    }
    const auto found = streams.find(handle);
    require(found != streams.end() && !found->second->destroyed, CUDA_ERROR_INVALID_HANDLE, "no such stream");
    return *found->second;
}

void forbid_in_capture(Stream& stream, CUresult status, const char* reason) {
    if (stream.capture) stream.capture->invalidated = true;
    require(!stream.capture, status, reason);
}

// What cuda.h calls a potentially unsafe call: see cuThreadExchangeStreamCaptureMode.
void unsafe_call() {
    if (capture_mode == CU_STREAM_CAPTURE_MODE_RELAXED) return;
    for (auto& [handle, stream] : streams) {
        const Capture* capture = stream->capture.get();
        if (!capture || capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED) continue;
        const bool both_global = capture->mode == CU_STREAM_CAPTURE_MODE_GLOBAL && capture_mode == capture->mode;
        if (both_global || capture->thread == std::this_thread::get_id()) {
            forbid_in_capture(*stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "this call is not allowed during a capture");
        }
    }
}

Mark enqueue(Stream& stream, Work work, std::vector<Mark> after = {}) {
    if (work || !stream.capture) stream.ends_in_kernel = false;  // An event's record is no node of a graph.
    if (stream.capture) {
        require(!stream.capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture was invalidated");
        if (work) stream.frontier = {stream.capture->graph.add(std::move(work), stream.frontier)};
        return {};
    }
    for (auto& [handle, other] : streams) {
        if (other->device != stream.device || !(stream.legacy ? other->blocking : stream.blocking && other->legacy)) continue;
        forbid_in_capture(*other, CUDA_ERROR_STREAM_CAPTURE_IMPLICIT, "the legacy stream would wait for a capturing stream");
        if (!other->queue.empty()) after.push_back(other->tail());
    }
    stream.queue.push_back({std::move(after), std::move(work)});
    return stream.tail();
}

void join_capture(Stream& stream, const CUevent_st& event) {
    const auto capture = event.capture.lock();
    require(bool(capture), CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture that has ended");
    require(!stream.legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot be captured");
    if (stream.capture != capture) forbid_in_capture(stream, CUDA_ERROR_STREAM_CAPTURE_MERGE, "two captures cannot merge");
    stream.capture = capture;
    stream.frontier.insert(event.frontier.begin(), event.frontier.end());
}

void report_fault() {
    if (!fault.empty()) throw Refusal{CUDA_ERROR_LAUNCH_FAILED, std::exchange(fault, "")};
}

void wait_for(const Mark& mark) {
    mark.reach();
    report_fault();
}

void drain(int device) {
    for (auto& [handle, stream] : streams) {
        if (stream->device == device) stream->tail().reach();
    }
}

int64_t& bytes_of(Kind kind) {
    return kind == Kind::device ? state.live_bytes : kind == Kind::pinned ? state.pinned_bytes : state.array_bytes;
}

char* allocate(size_t bytes, Kind kind) {
    require(bytes > 0, CUDA_ERROR_INVALID_VALUE, "cannot allocate 0 bytes");
    const int64_t room = kind == Kind::pinned ? int64_t(1) << 33 : state.memory_limit - state.live_bytes - state.array_bytes;
    char* start = room > 0 && bytes <= size_t(room) ? memory.allocate(bytes, kind, current_device()) : nullptr;
    require(start, CUDA_ERROR_OUT_OF_MEMORY, "out of memory");
    bytes_of(kind) += bytes;
    state.allocations += kind != Kind::array;
    return start;
}

// Takes an allocation off the books.
const Allocation& retire(uint64_t address, Kind kind) {
    const Allocation* found = memory.find(address);
    require(found && uint64_t(found->start) == address && found->kind == kind, CUDA_ERROR_INVALID_VALUE, "not an allocation of this kind");
    bytes_of(kind) -= found->end - found->start;
    return *found;
}

void free_now(uint64_t address, Kind kind) {
    current_device();
    unsafe_call();
    const Allocation& allocation = retire(address, kind);
    drain(allocation.device);
    memory.release(allocation.start);
}

void require_allocated(uint64_t address, size_t bytes) {
    require(memory.find(address, bytes), CUDA_ERROR_INVALID_VALUE, "the range is not inside one allocation");
}

bool still_allocated(uint64_t address, size_t bytes) {
    if (memory.find(address, bytes)) return true;
    if (fault.empty()) fault = "a copy ran after its memory was freed";
    return false;
}

void enqueue_copy(Stream& stream, uint64_t to, uint64_t from, size_t bytes) {
    require_allocated(to, bytes);
    require_allocated(from, bytes);
    require(to + bytes <= from || from + bytes <= to, CUDA_ERROR_INVALID_VALUE, "the ranges of a copy overlap");
    enqueue(stream, [=] {
        ++milliseconds;
        if (still_allocated(to, bytes) && still_allocated(from, bytes)) memcpy((void*)to, (void*)from, bytes);
    });
}

void run_kernel(const Entry& entry, uint3 grid, unsigned threads, unsigned shared_bytes, const std::vector<uint64_t>& words) {
    ++milliseconds;
    std::string found = run_grid(entry, grid, threads, shared_bytes, reinterpret_cast<const char*>(words.data()), state.kernels_run++ & 1);
    if (running_dependent) running_dependent->reveal();
    for (const uint64_t word : words) {
        const Allocation* allocation = memory.find(word);
        if (allocation && allocation->restore_guards() && found.empty()) found = std::string(entry.name) + ": wrote outside an allocation";
    }
    if (fault.empty()) fault = found;
}

template <class Run> void run_dependent(const Entry& entry, uint3 grid, const std::vector<uint64_t>& words, Run run) {
    const bool was_sound = fault.empty();
    DependentLaunch launch(memory, words, grid);
    running_dependent = &launch;
    run();
    running_dependent = nullptr;
    if (was_sound && !fault.empty() && !launch.any_block_waited()) fault += ", before it awaited the previous kernel";
    if (fault.empty() && !launch.every_block_waited()) fault = std::string(entry.name) + ": a block of a dependent launch never awaited the previous kernel";
}

void valid(bool condition, const char* reason) { require(condition, CUDA_ERROR_INVALID_VALUE, reason); }

// A launch that has been checked, with its own copy of the arguments.
struct KernelCall {
    CUfunction function;
    uint3 grid;
    unsigned threads, shared_bytes;
    std::vector<uint64_t> words;

    explicit KernelCall(const CUDA_KERNEL_NODE_PARAMS& given)
        : function(given.func), grid{given.gridDimX, given.gridDimY, given.gridDimZ}, threads(given.blockDimX), shared_bytes(given.sharedMemBytes) {
        void** const extra = given.extra;
        require(function->device == current_device(), CUDA_ERROR_INVALID_HANDLE, "the kernel is not of the current context's device");
        valid(grid.x && grid.y && grid.z, "the grid is empty");
        valid(grid.x < 1u << 31 && grid.y <= 65535 && grid.z <= 65535, "the grid is too large");
        valid(grid.x % std::max(function->cluster_blocks, 1) == 0, "the grid is not made of whole clusters");
        valid(threads && threads <= max_threads && given.blockDimY == 1 && given.blockDimZ == 1, "a block must have 1 to 1024 threads, along x");
        valid(shared_bytes <= unsigned(function->max_dynamic_shared), "more dynamic shared memory than was reserved");
        valid(!given.kernelParams && extra && extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER && extra[2] == CU_LAUNCH_PARAM_BUFFER_SIZE &&
                  extra[4] == CU_LAUNCH_PARAM_END, "arguments must come as one packed buffer");
        const size_t bytes = *static_cast<size_t*>(extra[3]), expected = function->entry->argument_bytes;
        if (bytes != expected && !state.does_nothing) {
            throw Refusal{CUDA_ERROR_INVALID_VALUE, "the kernel takes " + std::to_string(expected) + " bytes of arguments, not " + std::to_string(bytes)};
        }
        words.assign(static_cast<uint64_t*>(extra[1]), static_cast<uint64_t*>(extra[1]) + bytes / 8);
        for (const uint64_t word : words) {
            valid(!memory.is_pageable(word), "an argument points at pageable host memory");
            const Allocation* target = memory.find(word);
            valid(!target || target->kind == Kind::pinned || target->device == function->device, "an argument points at another device's memory");
        }
    }

    Work work(bool dependent) const {
        valid(!dependent || devices[function->device].major >= 9, "a dependent launch needs compute capability 9.0");
        const Work run = [*this] { run_kernel(*function->entry, grid, threads, shared_bytes, words); };
        return dependent || state.watches_every_launch ? [*this, run] { run_dependent(*function->entry, grid, words, run); } : run;
    }
};

}  // namespace

bool emulator::is_allocated(uint64_t address, size_t bytes) { return memory.find(address, bytes); }

struct CUgraphNode_st {
    size_t index;
    KernelCall kernel;
    std::set<size_t> after;
    bool dependent = false;
};
// It holds either what was captured, or nodes that were added one by one.
struct CUgraph_st {
    Graph graph;
    std::vector<std::shared_ptr<CUgraphNode_st>> added;
};
struct CUgraphExec_st {
    std::shared_ptr<Graph> graph;
    int device;
    std::map<CUgraphNode, std::weak_ptr<CUgraphNode_st>> nodes;
    Mark last_launch;
    unsigned replays = 0;
};

#pragma GCC visibility push(default)
extern "C" {

void emulator_await_previous_kernel() {
    if (running_dependent) running_dependent->note_wait();
}

CUresult emulator_start() {
    if (!started_in) started_in = getpid();
    return call([] {});
}

CUresult cuInit(unsigned) { return state.unplugged ? CUDA_ERROR_NO_DEVICE : emulator_start(); }

CUresult cuDriverGetVersion(int* version) { return *version = CUDA_VERSION, CUDA_SUCCESS; }

// The text is that of this thread's latest refusal, which tells a test's author far more than the code does.
CUresult cuGetErrorString(CUresult, const char** text) { return *text = last_reason.c_str(), CUDA_SUCCESS; }

CUresult cuDeviceGetCount(int* count) { return call([&] { *count = device_count; }); }

CUresult cuDeviceGet(CUdevice* device, int index) {
    return call([&] {
        require(index >= 0 && index < device_count, CUDA_ERROR_INVALID_DEVICE, "no such device");
        *device = index;
    });
}

CUresult cuDeviceGetName(char* name, int length, CUdevice device) {
    return call([&] { snprintf(name, length, "%s", devices[device].name); });
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice device) {
    return call([&] {
        switch (attribute) {
            case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: *value = devices[device].major; break;
            case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: *value = devices[device].minor; break;
            case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: *value = devices[device].multiprocessors; break;
            case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: *value = devices[device].max_shared; break;
            default: require(false, CUDA_ERROR_NOT_SUPPORTED, "this attribute is not emulated");
        }
    });
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice device) { return call([&] { *context = devices + device; }); }

CUresult cuCtxPushCurrent(CUcontext context) { return call([&] { contexts.push_back(context); }); }

CUresult cuCtxPopCurrent(CUcontext* context) {
    return call([&] {
        *context = devices + current_device();
        contexts.pop_back();
    });
}

CUresult cuCtxGetDevice(CUdevice* device) { return call([&] { *device = current_device(); }); }

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
    return call([&] { unsafe_call(), *address = CUdeviceptr(allocate(bytes, Kind::device)); });
}

CUresult cuMemHostAlloc(void** address, size_t bytes, unsigned) {
    return call([&] { unsafe_call(), *address = allocate(bytes, Kind::pinned); });
}

CUresult cuMemFree(CUdeviceptr address) { return call([&] { free_now(address, Kind::device); }); }

CUresult cuMemFreeHost(void* address) { return call([&] { free_now(uint64_t(address), Kind::pinned); }); }

CUresult cuPointerGetAttribute(void* value, CUpointer_attribute attribute, CUdeviceptr address) {
    return call([&] {
        require(attribute == CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, CUDA_ERROR_NOT_SUPPORTED, "this attribute is not emulated");
        require_allocated(address, 1);
        *static_cast<int*>(value) = memory.find(address)->device;
    });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream handle) {
    if (++state.copies, state.does_nothing) return CUDA_SUCCESS;
    return call([&] {
        Stream& stream = find_stream(handle);
        if (memory.find(uint64_t(from))) return enqueue_copy(stream, to, uint64_t(from), bytes);
        forbid_in_capture(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a captured copy needs pinned memory");
        require_allocated(to, bytes);
        if (!stream.has_launched) stream.uploads.push_back(to);
        enqueue(stream, [=, staged = std::string(static_cast<const char*>(from), bytes)] {
            if (still_allocated(to, bytes)) memcpy((void*)to, staged.data(), bytes);
        });
    });
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream handle) {
    if (++state.copies, state.does_nothing) return CUDA_SUCCESS;
    return call([&] {
        Stream& stream = find_stream(handle);
        if (memory.find(uint64_t(to))) return enqueue_copy(stream, uint64_t(to), from, bytes);
        forbid_in_capture(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a captured copy needs pinned memory");
        require_allocated(from, bytes);
        ++state.synchronizations;  // A copy to pageable memory returns only when it is complete.
        wait_for(enqueue(stream, [=] {
            if (still_allocated(from, bytes)) memcpy(to, (void*)from, bytes);
        }));
    });
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
    if (++state.copies, state.does_nothing) return CUDA_SUCCESS;
    return call([&] { enqueue_copy(find_stream(stream), to, from, bytes); });
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char value, size_t bytes, CUstream stream) {
    return call([&] {
        require_allocated(to, bytes);
        enqueue(find_stream(stream), [=] {
            if (still_allocated(to, bytes)) memset((void*)to, value, bytes);
        });
    });
}

CUresult cuStreamCreate(CUstream* stream, unsigned flags) {
    return call([&] { *stream = new_stream(!(flags & CU_STREAM_NON_BLOCKING), false); });
}

CUresult cuStreamDestroy(CUstream stream) {
    return call([&] {
        Stream& ended = find_stream(stream);
        ended.destroyed = true;
        for (const uint64_t address : ended.uploads)
            if (const Allocation* allocation = memory.find(address)) allocation->holds_weights = !ended.has_launched;
    });
}

CUresult cuStreamSynchronize(CUstream handle) {
    if (state.does_nothing) return CUDA_SUCCESS;
    return call([&] {
        Stream& stream = find_stream(handle);
        forbid_in_capture(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "cannot wait for a capturing stream");
        unsafe_call();
        ++state.synchronizations;
        wait_for(enqueue(stream, nullptr));
    });
}

// No capture mode allows it, in any thread.
CUresult cuCtxSynchronize() {
    return call([] {
        for (auto& [handle, stream] : streams) {
            if (stream->device != current_device()) continue;
            forbid_in_capture(*stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "cannot wait for a GPU with a capturing stream");
        }
        drain(current_device());
        report_fault();
    });
}

CUresult cuEventCreate(CUevent* event, unsigned flags) {
    return call([&] { *event = new CUevent_st{current_device(), !(flags & CU_EVENT_DISABLE_TIMING)}; });
}

CUresult cuEventDestroy(CUevent event) { return call([&] { delete event; }); }

CUresult cuEventRecord(CUevent event, CUstream handle) {
    return call([&] {
        Stream& stream = find_stream(handle);
        require(event->device == stream.device, CUDA_ERROR_INVALID_HANDLE, "the event and the stream are on different devices");
        const auto time = event->timed && !stream.capture ? std::make_shared<int64_t>() : nullptr;
        const Mark mark = enqueue(stream, time ? Work([=] { *time = milliseconds; }) : nullptr);
        *event = {event->device, event->timed, mark, bool(stream.capture), false, time, stream.capture, stream.frontier};
    });
}

CUresult cuEventElapsedTime(float* elapsed, CUevent start, CUevent end) {
    return call([&] {
        require(start->reached_at && end->reached_at, CUDA_ERROR_INVALID_HANDLE, "an event is not timed, or was never recorded");
        require(start->mark.reached() && end->mark.reached(), CUDA_ERROR_NOT_READY, "an event has not been reached");
        *elapsed = *end->reached_at - *start->reached_at;
    });
}

CUresult cuStreamWaitEvent(CUstream handle, CUevent event, unsigned) {
    return call([&] {
        Stream& stream = find_stream(handle);
        stream.ends_in_kernel = false;
        if (event->captured) return join_capture(stream, *event);
        if (!event->mark.stream) return;
        forbid_in_capture(stream, CUDA_ERROR_STREAM_CAPTURE_ISOLATION, "a capture cannot wait for work outside it");
        enqueue(stream, nullptr, {event->mark});
    });
}

CUresult cuEventSynchronize(CUevent event) {
    return call([&] {
        require(!event->captured, CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture");
        unsafe_call();
        ++state.synchronizations;
        wait_for(event->mark);
    });
}

// Pending work is never done at the first query, and always at the second, so that polling ends.
CUresult cuEventQuery(CUevent event) {
    return call([&] {
        require(!event->captured, CUDA_ERROR_CAPTURED_EVENT, "the event was recorded in a capture");
        unsafe_call();
        require(event->mark.reached() || std::exchange(event->polled, true), CUDA_ERROR_NOT_READY, "not ready");
        wait_for(event->mark);
    });
}

// An emulated image is the path of a shared library.
CUresult cuModuleLoadData(CUmodule* module, const void* image) {
    return call([&] {
        const int device = current_device();
        unsafe_call();
        void* library = dlopen(static_cast<const char*>(image), RTLD_NOW);
        if (!library) throw Refusal{CUDA_ERROR_INVALID_IMAGE, dlerror()};
        const auto* entry = static_cast<const Entry*>(dlsym(library, "emulated_kernel"));
        require(entry->architecture == 100 * devices[device].major + 10 * devices[device].minor, CUDA_ERROR_NO_BINARY_FOR_GPU, "built for another device");
        const int static_shared = (entry->static_shared_end - entry->static_shared) / 16 * 16;  // Less the linker's padding.
        require(static_shared <= 49152, CUDA_ERROR_INVALID_IMAGE, "more than 48 KiB of static shared memory");
        const auto* cluster_blocks = static_cast<const int*>(dlsym(library, "emulated_cluster_blocks"));
        *module = new CUmod_st{{entry, device, static_shared, 49152 - static_shared, cluster_blocks ? *cluster_blocks : 0}};
    });
}

CUresult cuModuleGetFunction(CUfunction* function, CUmodule module, const char* name) {
    return call([&] {
        require(!strcmp(name, module->function.entry->name), CUDA_ERROR_NOT_FOUND, "no such kernel");
        *function = &module->function;
    });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
    return call([&] {
        require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_NOT_SUPPORTED, "this attribute is not emulated");
        *value = function->max_dynamic_shared;
    });
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute attribute, int value) {
    return call([&] {
        require(attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES, CUDA_ERROR_NOT_SUPPORTED, "this attribute is not emulated");
        require(value + function->static_shared <= devices[function->device].max_shared, CUDA_ERROR_INVALID_VALUE, "more shared memory than the device has");
        function->max_dynamic_shared = value;
    });
}

CUresult cuLaunchKernelEx(const CUlaunchConfig* config, CUfunction function, void** parameters, void** extra) {
    if (state.does_nothing) return CUDA_SUCCESS;
    return call([&] {
        Stream& stream = find_stream(config->hStream);
        bool dependent = false;
        for (unsigned i = 0; i < config->numAttrs; ++i) {
            require(config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION, CUDA_ERROR_NOT_SUPPORTED, "this attribute is not emulated");
            dependent = config->attrs[i].value.programmaticStreamSerializationAllowed;
        }
        // Stricter than the driver, as cuda.h says what such a launch means only after a kernel.
        valid(!dependent || stream.ends_in_kernel, "a dependent launch must come straight after a kernel");
        require(function->device == stream.device, CUDA_ERROR_INVALID_HANDLE, "the kernel and the stream are on different devices");
        const KernelCall kernel({function, config->gridDimX, config->gridDimY, config->gridDimZ, config->blockDimX, config->blockDimY,
                                 config->blockDimZ, config->sharedMemBytes, parameters, extra});
        enqueue(stream, kernel.work(dependent));
        stream.ends_in_kernel = stream.has_launched = true;
        ++state.launches;
        state.dependent_launches += dependent;
    });
}

CUresult cuLaunchKernel(CUfunction function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned threads_y, unsigned threads_z,
                        unsigned shared_bytes, CUstream handle, void** parameters, void** extra) {
    const CUlaunchConfig config = {x, y, z, threads, threads_y, threads_z, shared_bytes, handle, nullptr, 0};
    return cuLaunchKernelEx(&config, function, parameters, extra);
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) { return call([&] { std::swap(*mode, capture_mode); }); }

CUresult cuStreamBeginCapture(CUstream handle, CUstreamCaptureMode mode) {
    return call([&] {
        Stream& stream = find_stream(handle);
        require(!stream.legacy, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "the legacy stream cannot be captured");
        require(!stream.capture, CUDA_ERROR_ILLEGAL_STATE, "the stream is already capturing");
        stream.capture.reset(new Capture{mode, std::this_thread::get_id(), &stream});
        stream.ends_in_kernel = false;
    });
}

CUresult cuStreamEndCapture(CUstream handle, CUgraph* graph) {
    return call([&] {
        *graph = nullptr;
        Stream& stream = find_stream(handle);
        const auto capture = stream.capture;
        require(bool(capture), CUDA_ERROR_ILLEGAL_STATE, "the stream is not capturing");
        require(capture->origin == &stream, CUDA_ERROR_STREAM_CAPTURE_UNMATCHED, "the capture began on another stream");
        const bool is_joined = capture->graph.all_lead_to(stream.frontier);
        for (auto& [other_handle, other] : streams) {
            if (other->capture == capture) other->capture.reset(), other->frontier.clear(), other->ends_in_kernel = false;
        }
        require(capture->mode == CU_STREAM_CAPTURE_MODE_RELAXED || capture->thread == std::this_thread::get_id(),
                CUDA_ERROR_STREAM_CAPTURE_WRONG_THREAD, "another thread began this capture");
        require(!capture->invalidated, CUDA_ERROR_STREAM_CAPTURE_INVALIDATED, "the capture was invalidated");
        require(is_joined, CUDA_ERROR_STREAM_CAPTURE_UNJOINED, "a stream of the capture was not joined to the first");
        *graph = new CUgraph_st{std::move(capture->graph)};
    });
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec* executable, CUgraph graph, unsigned long long) {
    return call([&] {
        CUgraphExec_st made{std::make_shared<Graph>(graph->graph), current_device()};
        for (const auto& node : graph->added) {
            made.graph->add(node->kernel.work(node->dependent), node->after);
            made.nodes[node.get()] = node;
            state.dependent_launches += node->dependent;
        }
        state.graph_nodes = made.graph->size(), state.graph_depth = made.graph->depth();
        *executable = new CUgraphExec_st(made);
        ++state.captures;
    });
}

CUresult cuGraphCreate(CUgraph* graph, unsigned) { return call([&] { *graph = new CUgraph_st; }); }

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* after, size_t count, const CUDA_KERNEL_NODE_PARAMS* given) {
    return call([&] {
        const auto added = std::make_shared<CUgraphNode_st>(graph->added.size(), KernelCall(*given));
        for (size_t i = 0; i < count; ++i) valid(added->after.insert(after[i]->index).second, "an edge was given twice");
        graph->added.push_back(added);
        *node = added.get();
    });
}

CUresult cuGraphAddDependencies(CUgraph, const CUgraphNode* from, const CUgraphNode* to, const CUgraphEdgeData* edges, size_t count) {
    return call([&] {
        for (size_t i = 0; i < count; ++i) {
            const CUgraphEdgeData programmatic = {CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC, 0, CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC};
            const bool is_emulated = edges && !memcmp(edges + i, &programmatic, sizeof programmatic) && from[i]->index < to[i]->index;
            require(is_emulated && to[i]->after.empty(), CUDA_ERROR_NOT_SUPPORTED, "only a node's one programmatic edge is emulated");
            to[i]->after = {from[i]->index}, to[i]->dependent = true;
        }
    });
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode handle, const CUDA_KERNEL_NODE_PARAMS* given) {
    if (state.does_nothing) return CUDA_SUCCESS;
    return call([&] {
        const auto node = executable->nodes[handle].lock();
        valid(bool(node), "the node is not in the graph that this was made from, or that graph is gone");
        // Stricter than cuda.h, since drivers have been known to keep the old size.
        valid(given->func->cluster_blocks == node->kernel.function->cluster_blocks, "an update changes a node's cluster size");
        if (executable->graph.use_count() > 1) executable->graph = std::make_shared<Graph>(*executable->graph);  // A launch is queued.
        executable->graph->replace(node->index, KernelCall(*given).work(node->dependent));
        ++state.node_updates;
    });
}

CUresult cuGraphDestroy(CUgraph graph) { return call([&] { delete graph; }); }

CUresult cuGraphExecDestroy(CUgraphExec executable) { return call([&] { delete executable; }); }

CUresult cuGraphLaunch(CUgraphExec executable, CUstream handle) {
    if (state.does_nothing) return CUDA_SUCCESS;
    return call([&] {
        Stream& stream = find_stream(handle);
        require(executable->device == stream.device, CUDA_ERROR_INVALID_VALUE, "the graph and the stream are on different devices");
        forbid_in_capture(stream, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED, "a graph cannot be launched into a capture");
        const auto replay = [graph = executable->graph, serial = executable->replays++] { graph->run(serial); };
        executable->last_launch = enqueue(stream, replay, {executable->last_launch});
        stream.has_launched = true;
        ++state.graph_replays;
    });
}

CUresult cuTensorMapEncodeTiled(CUtensorMap* out, CUtensorMapDataType type, cuuint32_t rank, void* address, const cuuint64_t* sizes,
                                const cuuint64_t* strides, const cuuint32_t* box, const cuuint32_t* steps, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
    if (++state.map_encodings, state.does_nothing) return CUDA_SUCCESS;
    return call([&] {
        require(devices[current_device()].major >= 9, CUDA_ERROR_NOT_SUPPORTED, "a tensor map needs compute capability 9.0");
        valid(uintptr_t(out) % 64 == 0, "a tensor map must be aligned to 64 bytes");
        valid(address && uintptr_t(address) % 16 == 0, "a mapped tensor must be aligned to 16 bytes");
        valid(unsigned(promotion) <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B, "no such L2 promotion");
        const bool is_emulated = rank == 2 && type == CU_TENSOR_MAP_DATA_TYPE_UINT8 && interleave == CU_TENSOR_MAP_INTERLEAVE_NONE &&
                                 swizzle == CU_TENSOR_MAP_SWIZZLE_128B && fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE &&
                                 box[0] == TensorMap::box_width && steps[0] == 1 && steps[1] == 1;
        require(is_emulated, CUDA_ERROR_NOT_SUPPORTED, "only a matrix's swizzled rows of 128 bytes, filled with zeros, are emulated");
        for (const cuuint64_t size : {sizes[0], sizes[1]}) valid(size >= 1 && size <= 1ull << 31, "a mapped tensor's sizes must be 1 to 2^31");
        valid(box[1] >= 1 && box[1] <= 256, "a box has 1 to 256 rows");
        valid(strides[0] % 16 == 0 && strides[0] < 1ull << 40, "a stride must be a multiple of 16 below 2^40");
        valid(strides[0] >= sizes[0], "a stride must span a row");
        const TensorMap map = {TensorMap::encoded, uint64_t(address), sizes[0], sizes[1], strides[0], box[1]};
        *out = {};
        memcpy(out, &map, sizeof map);
    });
}

// cuda-bindings asks for every function by its plain name. cuda.h has renamed ours to their current versions.
CUresult cuGetProcAddress(const char* name, void** function, int, cuuint64_t, CUdriverProcAddressQueryResult* result) {
#define EXPORT(symbol) {#symbol, reinterpret_cast<void*>(symbol)}
    static const std::map<std::string, void*> functions = {
        EXPORT(cuInit), EXPORT(cuDriverGetVersion), EXPORT(cuGetErrorString), EXPORT(cuGetProcAddress),
        EXPORT(cuDeviceGetCount), EXPORT(cuDeviceGet), EXPORT(cuDeviceGetName), EXPORT(cuDeviceGetAttribute),
        EXPORT(cuDevicePrimaryCtxRetain), EXPORT(cuCtxPushCurrent), EXPORT(cuCtxPopCurrent), EXPORT(cuCtxGetDevice),
        EXPORT(cuMemAlloc), EXPORT(cuMemHostAlloc), EXPORT(cuMemFree), EXPORT(cuMemFreeHost), EXPORT(cuPointerGetAttribute),
        EXPORT(cuMemcpyHtoDAsync), EXPORT(cuMemcpyDtoHAsync), EXPORT(cuMemcpyDtoDAsync), EXPORT(cuMemsetD8Async),
        EXPORT(cuStreamCreate), EXPORT(cuStreamDestroy), EXPORT(cuStreamSynchronize), EXPORT(cuStreamWaitEvent),
        EXPORT(cuEventCreate), EXPORT(cuEventDestroy), EXPORT(cuEventRecord), EXPORT(cuEventSynchronize), EXPORT(cuEventQuery),
        EXPORT(cuEventElapsedTime), EXPORT(cuCtxSynchronize),
        EXPORT(cuModuleLoadData), EXPORT(cuModuleGetFunction), EXPORT(cuFuncGetAttribute), EXPORT(cuFuncSetAttribute),
        EXPORT(cuLaunchKernel), EXPORT(cuLaunchKernelEx), EXPORT(cuTensorMapEncodeTiled),
        EXPORT(cuThreadExchangeStreamCaptureMode), EXPORT(cuStreamBeginCapture), EXPORT(cuStreamEndCapture),
        EXPORT(cuGraphInstantiateWithFlags), EXPORT(cuGraphDestroy), EXPORT(cuGraphExecDestroy), EXPORT(cuGraphLaunch),
        EXPORT(cuGraphCreate), EXPORT(cuGraphAddKernelNode), EXPORT(cuGraphAddDependencies), EXPORT(cuGraphExecKernelNodeSetParams),
    };
    const auto found = functions.find(name);
    *function = found == functions.end() ? nullptr : found->second;
    if (result) *result = *function ? CU_GET_PROC_ADDRESS_SUCCESS : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
    return CUDA_SUCCESS;
}

// The rest is not CUDA: it serves the tests and the CuPy stand-in.

CUresult emulator_finish() {
    return call([] {
        for (int device = 0; device < device_count; ++device) drain(device);
        report_fault();
    });
}

CUresult emulator_allocate_array(char** address, size_t bytes) { return call([&] { *address = allocate(bytes, Kind::array); }); }

// Like CuPy's pool, this waits for nothing: the memory is safe only for work already queued on its own stream.
CUresult emulator_free_array(uint64_t address, CUstream handle) {
    return call([&] {
        char* start = retire(address, Kind::array).start;
        Stream& stream = find_stream(handle);
        if (stream.queue.empty()) return memory.release(start);
        stream.queue.push_back({{}, [=] { memory.release(start); }});
    });
}

CUresult emulator_copy_strided(char* to, char to_type, const char* from, char from_type, const StridedCopy::Axis* axes, int rank, CUstream stream) {
    return call([&] {
        enqueue(find_stream(stream), [=, copy = StridedCopy{{axes, axes + rank}, to_type, from_type}] {
            if (still_allocated(uint64_t(to), 1) && still_allocated(uint64_t(from), 1)) copy.run(to, from);
        });
    });
}
}
#pragma GCC visibility pop
