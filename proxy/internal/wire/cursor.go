package wire

import (
	"bytes"
	"encoding/binary"
	"encoding/json"
	"errors"
	"math/bits"
)

// errShort says that the bytes end inside a value.
var errShort = errors.New("the data ends inside a value")

// cursor walks JSON in place. It finds where values end but does not validate what it skips, which is what
// makes it many times faster than a tokenizer. After an error every method does nothing.
type cursor struct {
	b   []byte
	i   int
	err error
}

// peek returns the next byte that is not white space, without consuming it.
func (c *cursor) peek() byte {
	for ; c.err == nil && c.i < len(c.b); c.i++ {
		if ch := c.b[c.i]; ch != ' ' && ch != '\n' && ch != '\t' && ch != '\r' {
			return ch
		}
	}
	c.fail(errShort)
	return 0
}

func (c *cursor) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

func (c *cursor) expect(ch byte) {
	if c.peek() != ch {
		c.fail(errMalformed)
		return
	}
	c.i++
}

// enter steps into an object or array. It skips any other value, such as null, and returns false.
func (c *cursor) enter(open byte) bool {
	if c.peek() != open {
		c.skip()
		return false
	}
	c.i++
	return true
}

// more moves to the next member or element, or past the closing bracket if there is none.
func (c *cursor) more(closing byte) bool {
	switch c.peek() {
	case closing:
		c.i++
		return false
	case ',':
		c.i++
	}
	return c.err == nil
}

// key consumes a member's name and its colon.
func (c *cursor) key() []byte {
	key := c.text()
	c.expect(':')
	return key
}

// text consumes a string. The result is a view of the input unless the string has escapes.
func (c *cursor) text() []byte {
	if c.expect('"'); c.err != nil {
		return nil
	}
	start := c.i
	end := endOfString(c.b, start)
	if end < 0 {
		c.fail(errShort)
		return nil
	}
	c.i = end
	if raw := c.b[start : end-1]; bytes.IndexByte(raw, '\\') < 0 {
		return raw
	}
	var s string
	if json.Unmarshal(c.b[start-1:end], &s) != nil {
		c.fail(errMalformed)
	}
	return []byte(s)
}

// skip consumes one value.
func (c *cursor) skip() {
	switch ch := c.peek(); {
	case c.err != nil:
	case ch == '{' || ch == '[':
		c.i++
		c.leave()
	case ch == '"':
		if end := endOfString(c.b, c.i+1); end >= 0 {
			c.i = end
		} else {
			c.fail(errShort)
		}
	default:
		switch n := bytes.IndexAny(c.b[c.i:], ",}] \n\t\r"); {
		case n < 0:
			c.fail(errShort)
		case n == 0:
			c.fail(errMalformed)
		default:
			c.i += n
		}
	}
}

// leave consumes the rest of the object or array that the cursor is in.
func (c *cursor) leave() {
	if c.err != nil {
		return
	}
	b, depth := c.b, 1
	for i := c.i; uint(i) < uint(len(b)); { // endOfString's -1 ends the loop too.
		ch := b[i]
		i++
		switch {
		case ch == '"':
			i = endOfString(b, i)
		case ch|0x20 == '{': // or '['
			depth++
		case ch|0x20 == '}': // or ']'
			if depth--; depth == 0 {
				c.i = i
				return
			}
		}
	}
	c.fail(errShort)
}

// endOfString returns the index after the closing quote of the string whose content begins at i, or -1.
// It looks at eight bytes at a time: most strings here are too short to repay a call of bytes.IndexByte.
func endOfString(b []byte, i int) int {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	for i+8 <= len(b) {
		word := binary.LittleEndian.Uint64(b[i:])
		quotes, escapes := word^(ones*'"'), word^(ones*'\\')
		found := ((quotes-ones)&^quotes | (escapes-ones)&^escapes) & highs
		if found == 0 {
			i += 8
			continue
		}
		i += bits.TrailingZeros64(found) / 8
		if b[i] == '"' {
			return i + 1
		}
		i += 2
	}
	for ; i < len(b); i++ {
		switch b[i] {
		case '"':
			return i + 1
		case '\\':
			i++
		}
	}
	return -1
}

// object finds the identity of the object at the cursor, or of the first row if that is a Table. With whole
// it consumes the object; without, it stops as soon as it knows.
func (c *cursor) object(whole bool) (id identity) {
	if !c.enter('{') {
		return id
	}
	for c.more('}') {
		switch string(c.key()) {
		case "metadata":
			if id = c.metadata(whole); len(id.name) > 0 {
				if whole {
					c.leave()
				}
				return id
			}
		case "rows":
			// A custom resource may have rows too, but then its metadata has a name, which wins.
			if c.enter('[') && c.more(']') {
				id = c.row()
				c.leave()
			}
		default:
			c.skip()
		}
	}
	return id
}

func (c *cursor) metadata(whole bool) (id identity) {
	id.metadata = c.b[c.i:]
	if !c.enter('{') {
		return id
	}
	for c.more('}') {
		switch string(c.key()) {
		case "name":
			id.name = c.text()
		case "namespace":
			id.namespace = c.text()
		default:
			c.skip()
		}
		if len(id.name) > 0 && len(id.namespace) > 0 {
			if whole {
				c.leave()
			}
			break
		}
	}
	return id
}

// row consumes one row of a Table.
func (c *cursor) row() (id identity) {
	if !c.enter('{') {
		return id
	}
	for c.more('}') {
		if string(c.key()) != "object" {
			c.skip()
		} else if c.enter('{') {
			id = c.rowObject()
		}
	}
	return id
}

func (c *cursor) rowObject() (id identity) {
	for c.more('}') {
		if string(c.key()) == "metadata" {
			id = c.metadata(true)
		} else {
			c.skip()
		}
	}
	return id
}

// find steps into the object at the cursor, up to the value of the named member.
func (c *cursor) find(name string) bool {
	if !c.enter('{') {
		return false
	}
	for c.more('}') {
		if string(c.key()) == name {
			return c.peek() != 0
		}
		c.skip()
	}
	return false
}
