package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"

	"google.golang.org/protobuf/encoding/protowire"
)

// A protobuf list states its length before its items, so an item cannot be left out without holding the whole
// list. Instead, each run of dropped items becomes an unused field of the same size, full of zeros.

var zeros [4 << 10]byte

func (l *list) filterProto() error {
	prefix, err := l.src.take(len(magic))
	if err != nil {
		return err
	}
	if !bytes.Equal(prefix, magic) {
		return errMalformed
	}
	l.emit(magic)
	for seen := false; ; {
		if len(l.src.pending()) == 0 {
			if err := l.src.read(); errors.Is(err, io.EOF) && seen {
				return nil
			} else if err != nil {
				return unexpected(err)
			}
		}
		num, header, size, err := l.peekField()
		if err != nil {
			return err
		}
		isList := num == unknownRaw
		if !isList {
			header += size
		}
		text, err := l.src.take(header)
		if err != nil {
			return err
		}
		l.emit(text)
		if isList {
			seen = true
			if err := l.filterProtoItems(size); err != nil {
				return err
			}
		}
	}
}

// peekField reads the tag and length of the next field. Envelopes and lists have only length-delimited ones.
func (l *list) peekField() (num protowire.Number, header, size int, err error) {
	for {
		pending := l.src.pending()
		if num, typ, n := protowire.ConsumeTag(pending); n > 0 {
			if typ != protowire.BytesType {
				return 0, 0, 0, errMalformed
			}
			if size, m := protowire.ConsumeVarint(pending[n:]); m > 0 && size <= math.MaxInt/2 {
				return num, n + m, int(size), nil
			}
		}
		if len(pending) >= 2*binary.MaxVarintLen64 {
			return 0, 0, 0, errMalformed
		}
		if err := l.src.read(); err != nil {
			return 0, 0, 0, unexpected(err)
		}
	}
}

func (l *list) filterProtoItems(left int) error {
	gap := 0
	for left > 0 {
		num, header, size, err := l.peekField()
		if err != nil {
			return err
		}
		if left -= header + size; left < 0 {
			return errMalformed
		}
		text, err := l.src.take(header + size)
		if err != nil {
			return err
		}
		kept := true
		switch {
		case num == objectMetadata && l.keep != nil:
			err = l.editProtoListMeta(text[header:])
		case num == listItems:
			var id identity
			if id, err = protoIdentity(text[header:]); err == nil {
				kept, err = l.judge(id)
			}
		}
		if err != nil {
			return err
		}
		if !kept {
			gap += len(text)
			continue
		}
		if num == listItems && l.keep == nil {
			object, err := stripProto(text[header:])
			if err != nil {
				return err
			}
			if len(object) < size {
				shorter := appendField(nil, num, object)
				l.stripped(len(text) - len(shorter))
				gap, text = gap+len(text)-len(shorter), shorter
			}
		}
		l.emitGap(gap)
		l.emit(text)
		gap = 0
	}
	l.emitGap(gap)
	return nil
}

func (l *list) editProtoListMeta(meta []byte) error {
	for len(meta) > 0 {
		num, payload, rest, err := nextField(meta)
		if err != nil {
			return err
		}
		switch num {
		case listContinue:
			l.page.Continue = string(payload)
		case listRemaining:
			meta[0] = meta[0]&0x87 | byte(unused)<<3
		}
		meta = rest
	}
	return nil
}

// emitGap writes an unused field of exactly size bytes, tag and length included.
func (l *list) emitGap(size int) {
	if size == 0 || l.page.Skipped() {
		return
	}
	var header [1 + binary.MaxVarintLen64]byte
	header[0] = byte(protowire.EncodeTag(unused, protowire.BytesType))
	// The length may take a byte more than it needs: no field with a shortest length has 130 bytes, for one.
	width := protowire.SizeVarint(uint64(size - 2))
	size -= 1 + width
	for i := range width {
		header[1+i] = byte(size>>(7*i)) | 0x80
	}
	header[width] &^= 0x80
	l.emit(header[:1+width])
	for ; size > 0; size -= len(zeros) {
		if len(l.out)+len(zeros) > gather {
			l.flush()
		}
		l.emit(zeros[:min(size, len(zeros))])
	}
}
