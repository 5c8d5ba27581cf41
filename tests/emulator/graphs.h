// A graph. Its nodes run in an order that only its edges bind, so a missing edge gives a wrong answer.
#pragma once
#include <algorithm>
#include <functional>
#include <numeric>
#include <random>
#include <set>
#include <vector>

namespace emulator {

using Work = std::function<void()>;

class Graph {
public:
    size_t add(Work work, const std::set<size_t>& after) {
        size_t depth = 0;
        for (const size_t earlier : after) depth = std::max(depth, nodes[earlier].depth);
        nodes.push_back({std::move(work), {after.begin(), after.end()}, depth + 1});
        return nodes.size() - 1;
    }

    void replace(size_t index, Work work) { nodes[index].work = std::move(work); }

    size_t size() const { return nodes.size(); }

    size_t depth() const {
        size_t deepest = 0;
        for (const Node& node : nodes) deepest = std::max(deepest, node.depth);
        return deepest;
    }

    bool all_lead_to(std::set<size_t> ends) const {
        for (size_t index = nodes.size(); index--;) {
            if (!ends.contains(index)) return false;
            ends.insert(nodes[index].after.begin(), nodes[index].after.end());
        }
        return true;
    }

    // Each node in turn is hurried: it runs after those that it follows, and before all others that are left.
    // The first replay hurries the last node first, and later ones shuffle.
    void run(unsigned replay) const {
        std::vector<size_t> pending(nodes.size());
        std::iota(pending.begin(), pending.end(), 0);
        if (replay) std::shuffle(pending.begin(), pending.end(), std::mt19937(replay));
        std::vector<bool> done(nodes.size());
        while (!pending.empty()) {
            const size_t index = pending.back(), count = pending.size();
            for (const size_t earlier : nodes[index].after) {
                if (!done[earlier]) pending.push_back(earlier);
            }
            if (pending.size() > count) continue;
            pending.pop_back();
            if (!done[index]) nodes[index].work();
            done[index] = true;
        }
    }

private:
    struct Node {
        Work work;
        std::vector<size_t> after;
        size_t depth;
    };
    std::vector<Node> nodes;
};

}  // namespace emulator
