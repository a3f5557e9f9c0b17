// The fingerprint's arithmetic, for one 64-bit word or a vector of them. Highway compiles a
// function for an instruction set only if its text lies in that set's namespace, so this file has
// no guard: it is included once in each namespace that defines times_low_half and swap_halves for
// its words.

/// One word's share of a fingerprint, which is the sum of the shares. With even factors each round
/// is a bijection, so a change confined to one word always changes the sum. Three rounds
/// are too few: changes to the last bits of two fp32 values then cancel far too often.
template <class Word>
GRADPARITY_SHARED Word mix(Word word, Word key) {
  word = word ^ key;
  word = swap_halves(word ^ times_low_half(word, 0xB5297A4EU));
  word = swap_halves(word ^ times_low_half(word, 0xD35A2D96U));
  word = swap_halves(word ^ times_low_half(word, 0x9E6C63D2U));
  return word ^ times_low_half(word, 0xC2B2AE3AU);
}
