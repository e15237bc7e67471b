package wire

import (
	"errors"
	"io"
	"sync"
)

const (
	idleBuffer = 2 << 10
	busyBuffer = 64 << 10
)

var busyBuffers = sync.Pool{New: func() any { b := make([]byte, busyBuffer); return &b }}

// source is a window on a stream. It borrows a large buffer only while data is pending, so a thousand quiet
// watches hold a thousand small ones.
type source struct {
	r        io.Reader
	buf      []byte
	pos, end int
	err      error
	idle     []byte
	busy     *[]byte
}

func (s *source) pending() []byte { return s.buf[s.pos:s.end] }

// read adds at least one byte to the window, or returns the stream's error. It invalidates earlier views.
func (s *source) read() error {
	if s.err != nil {
		return s.err
	}
	if s.pos == s.end && s.idle != nil && s.end < len(s.buf) {
		s.release() // The last read had room to spare, so the next may well wait.
	}
	if s.end == len(s.buf) {
		if err := s.makeRoom(); err != nil {
			return err
		}
	}
	for {
		n, err := s.r.Read(s.buf[s.end:])
		s.end, s.err = s.end+n, err
		if n > 0 {
			return nil
		}
		if err != nil {
			return err
		}
	}
}

func (s *source) makeRoom() error {
	pending := s.pending()
	if s.busy == nil {
		s.busy = busyBuffers.Get().(*[]byte)
	}
	if len(pending) >= maxObject {
		return errTooLarge
	}
	if len(pending) > len(*s.busy)/2 {
		*s.busy = make([]byte, 2*len(*s.busy))
	}
	s.buf = *s.busy
	s.pos, s.end = 0, copy(s.buf, pending)
	return nil
}

// release gives the borrowed buffer back, and forgets what was pending.
func (s *source) release() {
	if s.busy != nil {
		busyBuffers.Put(s.busy)
	}
	s.busy, s.buf, s.pos, s.end = nil, s.idle, 0, 0
}

// fill reads until the buffer is full, so that a value that was cut short is scanned again only rarely.
func (s *source) fill() error {
	if err := s.read(); err != nil {
		return unexpected(err)
	}
	for s.end < len(s.buf) && s.err == nil {
		_ = s.read() // The error is kept in s.err for the next call.
	}
	return nil
}

// take consumes the next n bytes.
func (s *source) take(n int) ([]byte, error) {
	if n > maxObject {
		return nil, errTooLarge
	}
	for s.end-s.pos < n {
		if err := s.read(); err != nil {
			return nil, unexpected(err)
		}
	}
	s.pos += n
	return s.buf[s.pos-n : s.pos], nil
}

func unexpected(err error) error {
	if errors.Is(err, io.EOF) {
		return io.ErrUnexpectedEOF
	}
	return err
}
