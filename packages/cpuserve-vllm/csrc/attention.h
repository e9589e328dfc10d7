// Causal attention over vLLM's paged cache, in the layout that it has on x86-64 without AMX.
//
// For each block and head, the cache has the keys as [dimension][token], and then the values as [token][dimension]. So
// either is a matrix of weights as it lies. Scores are in powers of two, and the softmax is kept up as the keys go by.
#pragma once

#include "tiles.h"

namespace cpuserve {

// A row is one head of one token's query. So many go through each stretch of keys together.
constexpr int64_t ROWS_IN_A_JOB = 24 * FLOAT_ROWS, KEYS_IN_A_STRETCH = 128;
// A request with few rows is divided by keys, or most threads would have nothing to do.
constexpr int64_t KEYS_IN_A_PART = 512;
// The highest score before any is seen. Unlike infinity, it can be subtracted from itself.
constexpr float NO_SCORE = -1e30f;

template <typename Element>
struct Attention {
  int64_t requests, heads, kv_heads, head_size, block_size;
  const Element *query, *cache;
  Element* output;
  // Between tokens; between the cache's blocks and heads; and between requests' lists of blocks.
  int64_t query_stride, block_stride, head_stride, table_stride;
  const int32_t *query_starts, *lengths, *table;
  float scale;
  // 0 for none.
  int64_t window;
  float score_limit;
  // A score for each head that only draws attention away from the keys. There may be none.
  const float* sinks;

  int64_t sharing = heads / kv_heads;
  // A row's state: the values so far, a vector that adds up to their weights, and the highest score.
  int64_t state_size = head_size + 2 * LANES, total_at = head_size, highest_at = head_size + LANES;

  struct Job {
    int64_t request, kv_head;
    Range rows, keys;
    // Where the state is kept until all parts are done, and how many there are if this is the first.
    int64_t kept_at, parts;
  };

  void run() const {
    int64_t kept_size = 0;
    const std::vector<Job> jobs = divide(kept_size);
    const auto kept = scratch<float>(kept_size);
#pragma omp parallel
    {
      const auto queries = scratch<float>(ROWS_IN_A_JOB * head_size), own = scratch<float>(ROWS_IN_A_JOB * state_size);
#pragma omp for schedule(dynamic)
      for (const Job& job : jobs) {
        attend(job, queries.get(), job.kept_at < 0 ? own.get() : &kept[job.kept_at]);
        if (job.kept_at < 0) finish(job, own.get());
      }
      if (kept_size) {
#pragma omp for schedule(dynamic) nowait
        for (const Job& job : jobs)
          if (job.kept_at >= 0 && job.parts) finish(job, &kept[job.kept_at]);
      }
    }
  }

  // The latest rows of a prompt have the most keys, and go first so that the threads end together.
  std::vector<Job> divide(int64_t& kept_size) const {
    std::vector<Job> jobs;
    for (int64_t request = 0; request < requests; ++request) {
      const Groups tiles((query_starts[request + 1] - query_starts[request]) * sharing, ROWS_IN_A_JOB);
      for (int64_t tile = tiles.count - 1; tile >= 0; --tile) {
        const Range rows = tiles[tile], keys = keys_of(request, rows);
        const int64_t parts = tiles.tokens <= 4 * FLOAT_ROWS ? ceil_div(keys.count, KEYS_IN_A_PART) : 1;
        for (int64_t kv_head = 0; kv_head < kv_heads; ++kv_head) {
          for (int64_t part = 0; part < parts; ++part) {
            const int64_t first = part * KEYS_IN_A_PART, count = part + 1 < parts ? KEYS_IN_A_PART : keys.count - first;
            jobs.push_back(
                {request, kv_head, rows, {keys.first + first, count}, parts > 1 ? kept_size : -1, part ? 0 : parts});
            kept_size += parts > 1 ? rows.count * state_size : 0;
          }
        }
      }
    }
    return jobs;
  }

  // Those that any of these rows sees.
  Range keys_of(int64_t request, Range rows) const {
    const int64_t cached = lengths[request] - (query_starts[request + 1] - query_starts[request]);
    const int64_t first = window ? std::max<int64_t>(0, cached + rows.first / sharing + 1 - window) : 0;
    return {first, cached + (rows.first + rows.count - 1) / sharing + 1 - first};
  }

  int64_t token_of(const Job& job, int64_t row) const {
    return query_starts[job.request] + (job.rows.first + row) / sharing;
  }
  int64_t head_of(const Job& job, int64_t row) const {
    return job.kv_head * sharing + (job.rows.first + row) % sharing;
  }

  const Element* block_of(const Job& job, int64_t key) const {
    return cache + table[job.request * table_stride + key / block_size] * block_stride + job.kv_head * head_stride;
  }

  void attend(const Job& job, float* queries, float* states) const {
    Range seen[ROWS_IN_A_JOB];
    std::fill_n(states, job.rows.count * state_size, 0);
    for (int64_t row = 0; row < job.rows.count; ++row) {
      const Element* from = query + token_of(job, row) * query_stride + head_of(job, row) * head_size;
      for (int64_t place = 0; place < head_size; place += LANES)
        store(queries + row * head_size + place, widen(from + place) * (scale * LOG2_E));
      states[row * state_size + highest_at] = NO_SCORE;
      seen[row] = keys_of(job.request, {job.rows.first + row, 1});
    }

    const Groups groups(job.rows.count, FLOAT_ROWS);
    const int64_t stretch = std::gcd(block_size, KEYS_IN_A_STRETCH), end = job.keys.first + job.keys.count;
    for (int64_t start = job.keys.first / stretch * stretch; start < end; start += stretch) {
      const Element* block = block_of(job, start);
      // The next block is read in the order in which it lies, while this one is read across.
      const Element* next = block_of(job, std::min(end - 1, (start / block_size + 1) * block_size));
      Prefetch prefetch{reinterpret_cast<const uint8_t*>(next + start % block_size * 2 * head_size),
                        ceil_div(CACHE_LINE, groups.count)};
      for (int64_t group = 0; group < groups.count; ++group) {
        const Range rows = groups[group], last = seen[rows.first + rows.count - 1];
        const int64_t first = std::max({start, job.keys.first, seen[rows.first].first});
        const Range keys{first, std::min({start + stretch, end, last.first + last.count}) - first};
        if (keys.count <= 0) continue;
        with_constant<FLOAT_ROWS>(rows.count, [&]<int ROWS> {
          add_keys<ROWS>(queries + rows.first * head_size, seen + rows.first, block, keys,
                         states + rows.first * state_size, prefetch);
        });
      }
    }
  }

  template <int ROWS>
  [[gnu::noinline]] void add_keys(const float* queries, const Range* seen, const Element* block, Range keys,
                                  float* states, Prefetch& shared_prefetch) const {
    const int64_t start = keys.first / PANEL * PANEL, end = keys.first + keys.count, count = end - start;
    alignas(CACHE_LINE) float scores[ROWS][KEYS_IN_A_STRETCH];
    Prefetch prefetch = shared_prefetch;
    const float* rows[ROWS];
    UNROLLED for (int row = 0; row < ROWS; ++row) rows[row] = queries + row * head_size;
    for (int64_t key = 0; key < count; key += PANEL) {
      const auto keep = [&](int row, int offset, Floats sums) { store(&scores[row][key + offset], sums); };
      sum_floats<ROWS>(rows, 0, head_size, block + start % block_size + key, block_size, prefetch, keep);
    }

    float fading[ROWS];
    for (int row = 0; row < ROWS; ++row) {
      const int64_t first = std::max(keys.first, seen[row].first),
                    stop = std::min(end, seen[row].first + seen[row].count);
      fading[row] = to_weights(scores[row], count, {first - start, stop - first}, states + row * state_size);
    }

    const Element* values = block + (block_size + keys.first % block_size) * head_size;
    UNROLLED for (int row = 0; row < ROWS; ++row) rows[row] = scores[row];
    for (int64_t place = 0; place < head_size; place += PANEL) {
      const auto add = [&](int row, int offset, Floats sums) {
        float* to = states + row * state_size + place + offset;
        store(to, widen(to) * fading[row] + sums);
      };
      sum_floats<ROWS>(rows, keys.first - start, keys.count, values + place, head_size, prefetch, add);
    }
    shared_prefetch = prefetch;
  }

  // Turns one row's scores into weights. Returns the factor for all its earlier weights.
  INLINE float to_weights(float* scores, int64_t count, Range seen, float* state) const {
    if (score_limit || seen.count < count || count % LANES) {
      for (int32_t key = 0; key < count; key += LANES) {
        const Ints keys = lane_numbers() + key - int32_t(seen.first);
        const Floats limited =
            score_limit ? softly_limited(widen(scores + key), score_limit * LOG2_E) : widen(scores + key);
        store(scores + key, (keys >= 0) & (keys < int32_t(seen.count)) ? limited : all(-INFINITY));
      }
    }
    Floats highest_in_lanes = all(state[highest_at]), total{};
    for (int64_t key = 0; key < count; key += LANES) highest_in_lanes = larger(highest_in_lanes, widen(scores + key));
    const float highest = reduce(highest_in_lanes, larger);
    for (int64_t key = 0; key < count; key += LANES) {
      const Floats weights = power_of_two(widen(scores + key) - highest);
      store(scores + key, weights);
      total += weights;
    }
    const Floats fading = power_of_two(all(std::exchange(state[highest_at], highest) - highest));
    store(state + total_at, widen(state + total_at) * fading + total);
    return fading[0];
  }

  // Joins the parts, which follow each other, and writes the output.
  void finish(const Job& job, float* states) const {
    for (int64_t row = 0; row < job.rows.count; ++row) {
      float* state = states + row * state_size;
      for (int64_t part = 1; part < job.parts; ++part) {
        const float *other = state + part * job.rows.count * state_size,
                    highest = std::max(state[highest_at], other[highest_at]);
        const float own_share = std::exp2(state[highest_at] - highest),
                    other_share = std::exp2(other[highest_at] - highest);
        for (int64_t place = 0; place < highest_at; ++place)
          state[place] = state[place] * own_share + other[place] * other_share;
        state[highest_at] = highest;
      }
      const float sunk = sinks ? std::exp2(sinks[head_of(job, row)] * LOG2_E - state[highest_at]) : 0;
      const float share = 1 / (sum_of(widen(state + total_at)) + sunk);
      Element* to = output + (token_of(job, row) * heads + head_of(job, row)) * head_size;
      for (int64_t place = 0; place < head_size; place += LANES) narrow(to + place, widen(state + place) * share);
    }
  }
};

}  // namespace cpuserve
