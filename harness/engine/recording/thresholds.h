#pragma once

#include <cstdint>

// Every number on which a verdict depends, with where it comes from. None is a tolerance on the
// size of a difference: each compares one measurement with another.

namespace gradparity::thresholds {

// Rounding or a fault.

/// Rounding is 2^-53 of the terms that are summed in float64, and 2^-24 in float32. A difference
/// has vanished when it is nearer the first than the second, on a logarithmic scale.
inline constexpr double kVanished = 0x1p-38;

/// An operator with no float64 kernel may round as float32 does even in a float64 run. What remains
/// of a difference is put down to that only if the control's own noise in that run is as large, and
/// that noise counts up to 16 roundoffs of float32: what a sum of 256 terms gathers.
inline constexpr double kFloat32Remainder = 0x1p-20;

/// Two samples of the same noise are furthest apart in a tensor of one element. A normal sample
/// exceeds m times the largest of n others with a chance of at most (0.8 / m)^n (n - 1)!!, for even
/// n. With m = 6 and n = 12 that is 3 in 10 million.
inline constexpr double kWidestMargin = 6;
inline constexpr int kNoiseRuns = 12;

/// In a larger tensor the samples lie close together, and the margin narrows to this factor times
/// the square root of the largest sample over the smallest, which is about 5 for one element. Two
/// runs that each round by s differ by 1.41 s, so 2 leaves room for a checkpointed run that
/// rounds 2.6 times worse than its control.
inline constexpr double kNarrowestMargin = 2;

/// One repeat of a control that has unseeded randomness comes this many times closer to it than
/// usual about once in 5,000 runs. A difference that is still further out needs no second repeat.
inline constexpr double kFarBeyondOneRepeat = 4096;

/// Where the control does not repeat itself, a missing gradient or an unequal integer must show in
/// this many further pairs of runs. One that depends on a fair coin then remains once in 500 times.
inline constexpr int kRepeatsAgainstChance = 3;

/// The bits of a float32 significand that float16 lacks. A loss with none of them set may have been
/// computed in 16 bits, where two different forwards can give the same loss by chance.
inline constexpr uint32_t kBitsBeyondFloat16 = 0x1fff;

/// A float64 run holds 8 bytes for each weight and 8 for its gradient, and about as much again for
/// activations and copies. Where that is not free, float32 takes its place and the case says so.
inline constexpr int64_t kFloat64BytesPerWeight = 32;

// Whether checkpointing has its effect.

/// Regions are ineffective when they keep more than they free, which is more than this share. The
/// same share of their outputs tells activations from statistics, such as a norm's mean.
inline constexpr double kMostKeptShare = 0.5;

/// The size of the state of torch's CPU generator, which a checkpoint may keep for each region.
inline constexpr int64_t kRandomStateBytes = 5056;

/// XLA joins matmuls that share an operand, at most the three for queries, keys and values. If
/// less than one in three of the recomputed ones is left, it has removed the recomputation.
inline constexpr int64_t kMostJoinedMatmuls = 3;

/// A custom Function that calls no module is a checkpoint if its backward runs most of its
/// forward's operators again. Otherwise it defines a gradient of its own, as a surrogate does.
inline constexpr double kRepeatedOperatorShare = 0.5;

/// Each region adds one level of nested backward passes at most. This many more are allowed for
/// those that a subject nests itself, well short of the 60 at which autograd starts threads.
inline constexpr int kSpareBackwardLevels = 16;

// How much is trained. A case says so when it meets one of these limits.

/// The first step shows the model as it was built, and the second after its weights have moved.
inline constexpr int kFewestSteps = 2;

/// For a region that has had only zero gradients. Stochastic depth of 1/2 drops both samples of a
/// batch in all of 8 steps once in 65,000 runs.
inline constexpr int kStepsForSignal = 8;

/// A training command runs on until each of its optimizers has stepped twice, for at most this many
/// steps. That covers a generator that steps once for every 15 steps of its critic.
inline constexpr int kStepsForEveryOptimizer = 32;

/// Of a list or a loader, unless --batches is given: 16 times the work of the fewest steps.
inline constexpr int kMostGivenBatches = 32;

/// Of a function of an index, which has no end: as many as two steps of two forwards on two ranks.
inline constexpr int kMostIndexedBatches = 8;

/// The gradients of every step are kept until they are compared. Unless --batches is given, a large
/// model runs only as many batches as fit in this many bytes for each side.
inline constexpr int64_t kGradientBytes = int64_t{1} << 30;

/// Between steps a weight moves by up to this share of itself, and a zero by up to this much. It is
/// 8 roundoffs of bfloat16, so that the move survives a cast to any dtype.
inline constexpr double kWeightMove = 0x1p-5;

/// In fp16 the loss is scaled so that the largest gradient norm is near this: 2^8 below overflow
/// and 2^22 above the smallest normal number, about where a dynamic scaler settles.
inline constexpr double kScaledGradientNorm = 256;

/// If the control overflows, the scale is divided by this, at most so many times. That reaches
/// 2^28, about the whole range of fp16's normal numbers.
inline constexpr double kLossScaleBackoff = 128;
inline constexpr int kLossScaleTries = 4;

// Ports.

/// The roundoff of float32, which is the least that storing a result can add to its error.
inline constexpr double kFloat32Roundoff = 0x1p-24;

/// Of a reference whose batches gradparity makes or varies: one in eval mode, and one in both
/// modes.
inline constexpr int kPortBatches = 2;

/// Where weights can be paired in several ways, each is tried, up to this many. That covers three
/// projections, two norms, two layers of an MLP, and four conventions for the labels.
inline constexpr int kMostReadings = 96;

/// Summaries of two unrelated tensors agree this well in all of four moments about once in a
/// million pairs. So two that do are one value, computed slightly wrong. It only places a fault.
inline constexpr double kNearlyTheSame = 0x1p-12;

/// One of those ways is taken if every other leaves an error that is this many times larger.
inline constexpr double kDecisiveReading = 16;

}  // namespace gradparity::thresholds
