// Emulated streams. Work runs only when something waits for it, so missing ordering gives a wrong answer.
#pragma once
#include <cuda.h>

#include <deque>
#include <functional>
#include <memory>
#include <thread>
#include <vector>

namespace emulator {

using Work = std::function<void()>;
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
    bool invalidated = false;
    std::vector<Work> work;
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
    std::unique_ptr<Capture> capture;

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
