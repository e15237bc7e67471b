package wire

import (
	"encoding/json"
	"errors"
	"io"
)

// step runs read on the pending bytes, with more of them until it succeeds, and returns those it consumed.
func (l *list) step(read func(cursor) cursor) ([]byte, error) {
	for {
		c := read(cursor{b: l.src.pending()})
		if c.err == nil {
			l.src.pos += c.i
			return c.b[:c.i], nil
		}
		if !errors.Is(c.err, errShort) {
			return nil, c.err
		}
		if err := l.src.fill(); err != nil {
			return nil, err
		}
	}
}

func (l *list) filterJSON() error {
	text, err := l.step(func(c cursor) cursor { c.expect('{'); return c })
	if err != nil {
		return err
	}
	l.emit(text)
	for {
		var key string
		var more, array bool
		text, err := l.step(func(c cursor) cursor {
			if more = c.more('}'); more {
				key = string(c.key())
				array = c.peek() == '['
			}
			return c
		})
		if err != nil {
			return err
		}
		l.emit(text)
		switch {
		case !more:
			return l.endJSON()
		case array && (key == "items" || key == "rows"):
			err = l.filterJSONArray(key == "rows")
		default:
			err = l.copyJSONValue(key == "metadata" && l.keep != nil)
		}
		if err != nil {
			return err
		}
	}
}

func (l *list) filterJSONArray(rows bool) error {
	l.src.pos++ // The bracket, which the caller has seen.
	l.emit([]byte("["))
	for first := true; ; {
		var id identity
		var more bool
		var start int
		text, err := l.step(func(c cursor) cursor {
			if more = c.more(']'); more {
				if start = c.i; rows {
					id = c.row()
				} else {
					id = c.object(true)
				}
			}
			return c
		})
		if err != nil {
			return err
		}
		if !more {
			l.emit(text)
			return nil
		}
		kept, err := l.judge(id)
		if err != nil {
			return err
		}
		if kept {
			if !first {
				l.emit([]byte(","))
			}
			l.emitJSONObject(text[start:])
			first = false
		}
	}
}

func (l *list) copyJSONValue(metadata bool) error {
	text, err := l.step(func(c cursor) cursor { c.skip(); return c })
	if err == nil && metadata {
		text, err = l.editJSONListMeta(text)
	}
	l.emit(text)
	return err
}

func (l *list) editJSONListMeta(text []byte) ([]byte, error) {
	var meta members
	if err := json.Unmarshal(text, &meta); err != nil {
		return nil, errMalformed
	}
	l.page.Continue = meta.text("continue")
	if _, ok := meta["remainingItemCount"]; !ok {
		return text, nil
	}
	delete(meta, "remainingItemCount")
	return json.Marshal(meta)
}

// endJSON reads on to the end of the stream, which frees its connection, and allows only white space there.
func (l *list) endJSON() error {
	for {
		c := cursor{b: l.src.pending()}
		if c.peek(); c.err == nil {
			return errMalformed
		}
		l.src.pos = l.src.end
		if err := l.src.read(); errors.Is(err, io.EOF) {
			l.emit([]byte("\n"))
			return nil
		} else if err != nil {
			return err
		}
	}
}
