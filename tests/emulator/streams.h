// Emulated streams. Work runs only when something waits for it, so missing ordering gives a wrong answer.
#pragma once
#include <cuda.h>

#include <deque>
#include <memory>
#include <thread>
#include <vector>

#include "graphs.h"

namespace emulator {

struct Stream;

// The point in a stream after its first `count` items.
struct Mark {
    std::shared_ptr<Stream> stream;
    uint64_t count = 0;

    bool reached() const;
    void reach() const;
};

struct Capture {
    CUstreamCaptureMode mode;
    std::thread::id thread;
    const Stream* origin;
    bool invalidated = false;
    Graph graph;
};

struct Stream : std::enable_shared_from_this<Stream> {
    struct Item {
        std::vector<Mark> after;
        Work work;
    };

    int device = 0;
    bool legacy = false, blocking = false, destroyed = false;
    uint64_t finished = 0;
    std::deque<Item> queue;
    bool ends_in_kernel = false, has_launched = false;
    std::vector<uint64_t> uploads;  // Where each went, until the first launch.
    std::shared_ptr<Capture> capture;
    std::set<size_t> frontier;  // The nodes of the capture that this stream's next one will follow.

    Mark tail() { return {shared_from_this(), finished + queue.size()}; }
};

inline bool Mark::reached() const { return !stream || stream->finished >= count; }

inline void Mark::reach() const {
    while (!reached()) {
        const Stream::Item item = std::move(stream->queue.front());
        stream->queue.pop_front();
        for (const Mark& earlier : item.after) earlier.reach();
        if (item.work) item.work();
        ++stream->finished;
    }
}

}  // namespace emulator
