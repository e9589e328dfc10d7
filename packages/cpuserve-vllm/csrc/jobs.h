// How products are divided among threads.
//
// A result is cut into blocks: a batch of tokens by a strip of outputs. The blocks of all products are laid end to end,
// each as long as its work, and that line is cut into equal turns, the same number for each thread. A cut may fall
// between a block's groups of tokens. Inputs are never divided, so a result does not depend on the number of threads.
#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace cpuserve {

// With few groups of tokens, memory is the limit, and it is read best in one stream. With more, a strip is several
// panels wide, so that the inputs are fetched less often.
constexpr int64_t FEW_GROUPS = 8, WIDE_STRIP_OUTPUTS = 64;
// The sums of this many groups stay in the second cache.
constexpr int64_t GROUPS_IN_A_BATCH = 48;
// Each thread takes its work in up to this many turns, so that one which shares its core holds nobody up. But a turn
// starts by waiting for memory, so it has at least so many calls of a kernel, where there are enough.
constexpr int64_t MOST_TURNS = 16, CALLS_IN_A_TURN = 20;

constexpr int64_t ceil_div(int64_t number, int64_t divisor) { return (number + divisor - 1) / divisor; }

struct Range {
  int64_t first, count;
};

// Tokens go through the registers in groups of nearly equal size.
struct Groups {
  int64_t tokens, count;

  Groups(int64_t tokens, int64_t largest) : tokens(tokens), count(ceil_div(tokens, largest)) {}

  Range operator[](int64_t group) const {
    const int64_t first = group * tokens / count;
    return {first, (group + 1) * tokens / count - first};
  }
};

// What one call of a kernel covers at most.
struct Shape {
  int64_t outputs, tokens;
};

// Its unit of work is one group of tokens by one panel.
class Schedule {
 public:
  // There is a product for each number of tokens, and all have as many outputs.
  Schedule(Shape shape, const std::vector<int64_t>& tokens, int64_t outputs, int64_t threads)
      : panels_(ceil_div(outputs, shape.outputs)), wide_(WIDE_STRIP_OUTPUTS / shape.outputs) {
    for (const int64_t count : tokens) {
      products_.emplace_back(count, shape.tokens);
      starts_.push_back(starts_.back() + products_.back().count * panels_);
    }
    turns_ = threads * std::clamp<int64_t>(starts_.back() / threads / CALLS_IN_A_TURN, 1, MOST_TURNS);
  }

  int64_t turns() const { return turns_; }

  // Calls multiply(product, all its groups, some of those, panels) for each part of that turn.
  template <typename Multiply>
  void run(int64_t turn, Multiply multiply) const {
    const int64_t end = (turn + 1) * starts_.back() / turns_;
    for (int64_t at = turn * starts_.back() / turns_; at < end;) {
      const int64_t product = std::upper_bound(starts_.begin(), starts_.end(), at) - starts_.begin() - 1;
      const Groups &groups = products_[product], batches{groups.count, GROUPS_IN_A_BATCH};
      const Range batch = batches[(((at - starts_[product]) / panels_ + 1) * batches.count - 1) / groups.count];
      const int64_t strip = groups.count <= FEW_GROUPS ? 1 : wide_, start = starts_[product] + batch.first * panels_;
      for (int64_t panel = (at - start) / batch.count / strip * strip; panel < panels_ && at < end; panel += strip) {
        const int64_t width = std::min(strip, panels_ - panel), block = start + panel * batch.count;
        const int64_t stop = std::min(end, block + width * batch.count);
        const int64_t first = (at - block) / width, count = (stop - block) / width - first;
        if (count) multiply(product, groups, Range{batch.first + first, count}, Range{panel, width});
        at = stop;
      }
    }
  }

 private:
  int64_t panels_, wide_, turns_;
  std::vector<Groups> products_;
  std::vector<int64_t> starts_{0};
};

}  // namespace cpuserve
