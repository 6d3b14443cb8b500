package flow

// Extend returns the packet number that is nearest to near and is written as
// these 32 bits, in a flow whose packet 0 is written as first.
func Extend(written, first uint32, near Seq) (Seq, bool) {
	seq := int64(near) + int64(int32(written-first-uint32(near)))
	return Seq(seq), seq >= 0
}
