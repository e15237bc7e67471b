package wire

import (
	"io"
	"sync"
)

// gather is how much of a list is collected for one write. Small writes cost more than the filter does.
const gather = 256 << 10

var gatherBuffers = sync.Pool{New: func() any { return new([gather]byte) }}

// Page says what FilterList found.
type Page struct {
	Kept, Dropped int
	// Continue is the token for the next page, if there is one.
	Continue string
}

// Skipped reports that the page had nothing to keep and is not the last. FilterList has then written nothing,
// and the caller should go on to the next page, since many clients take an empty page for the end.
func (p Page) Skipped() bool { return p.Kept == 0 && p.Continue != "" }

// FilterList copies a list or Table from src to dst without the objects that keep refuses, and without the
// count of remaining items, which would include them.
func FilterList(dst io.Writer, src io.Reader, format Format, keep Keep) (Page, error) {
	l := &list{src: source{r: src}, dst: dst, keep: keep, format: format}
	err := l.run()
	return l.page, err
}

func (l *list) run() error {
	buf := gatherBuffers.Get().(*[gather]byte)
	defer gatherBuffers.Put(buf)
	l.out = buf[:0]
	defer l.src.release()

	filter := l.filterJSON
	if l.format == Protobuf {
		filter = l.filterProto
	}
	if err := filter(); err != nil {
		return err
	}
	if !l.page.Skipped() {
		l.flush()
	}
	return l.err
}

// Copy is io.Copy with the same gathered writes as FilterList.
func Copy(dst io.Writer, src io.Reader) error {
	buf := gatherBuffers.Get().(*[gather]byte)
	defer gatherBuffers.Put(buf)
	for {
		var n int
		var err error
		for n < len(buf) && err == nil {
			var read int
			read, err = src.Read(buf[n:])
			n += read
		}
		if err != nil && err != io.EOF {
			return err
		}
		if n == 0 {
			return nil // Some responses may have no body, not even an empty one.
		}
		if _, failed := dst.Write(buf[:n]); failed != nil || err != nil {
			return failed
		}
	}
}

type list struct {
	src source
	// Either keep judges the objects, or all pass without their managed fields, and stripped is told their size.
	keep     Keep
	stripped func(bytes int)
	format   Format
	page     Page

	dst io.Writer
	out []byte
	err error // of dst
}

// emit queues output. Until an object is kept it only queues, because the page may yet be skipped.
func (l *list) emit(b []byte) {
	for l.page.Kept > 0 && len(l.out)+len(b) > gather {
		n := max(gather-len(l.out), 0)
		l.out, b = append(l.out, b[:n]...), b[n:]
		l.flush()
	}
	l.out = append(l.out, b...)
}

func (l *list) flush() {
	if l.err == nil {
		_, l.err = l.dst.Write(l.out)
	}
	l.out = l.out[:0]
}

// judge counts an object, and reports whether it passes.
func (l *list) judge(id identity) (bool, error) {
	if l.keep == nil {
		l.page.Kept++
		return true, l.err
	}
	verdict, err := id.judged(l.keep, l.format, nil)
	kept := verdict != Drop
	if err != nil {
		return false, err
	}
	if kept {
		l.page.Kept++
	} else {
		l.page.Dropped++
	}
	return kept, l.err
}
