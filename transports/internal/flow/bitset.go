package flow

// A bitset has a bit for each of any MaxSpan packets in a row.
type bitset [MaxSpan / 8]byte

func (b *bitset) has(seq Seq) bool { return b[seq%MaxSpan/8]&(1<<(seq%8)) != 0 }
func (b *bitset) set(seq Seq)      { b[seq%MaxSpan/8] |= 1 << (seq % 8) }
func (b *bitset) clear(seq Seq)    { b[seq%MaxSpan/8] &^= 1 << (seq % 8) }

// eight returns the bits from seq on, the first as the lowest.
func (b *bitset) eight(seq Seq) byte {
	return b[seq%MaxSpan/8]>>(seq%8) | b[(seq+8)%MaxSpan/8]<<(8-seq%8)
}
