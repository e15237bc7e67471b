package main

import (
	"archive/tar"
	"bytes"
	"debug/elf"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
)

// tree is an image's file system, by absolute path.
type tree map[string]entry

type entry struct {
	kind    byte
	mode    int64
	target  string
	content []byte
}

func (t tree) put(path string, e entry) {
	path = filepath.Join("/", path)
	if path == "/" {
		return
	}
	t[path] = e
	if _, ok := t[filepath.Dir(path)]; !ok {
		t.put(filepath.Dir(path), entry{kind: tar.TypeDir, mode: 0o755})
	}
}

func (t tree) link(path, target string) {
	t.put(path, entry{kind: tar.TypeSymlink, mode: 0o777, target: target})
}

// copy adds a file or a folder. It follows source itself if that is a link, and keeps the links inside a folder.
func (t tree) copy(path, source string) error {
	source, err := filepath.EvalSymlinks(source)
	if err != nil {
		return err
	}
	return filepath.Walk(source, func(file string, info fs.FileInfo, err error) error {
		if err != nil {
			return err
		}
		dest := filepath.Join(path, strings.TrimPrefix(file, source))
		switch {
		case info.IsDir():
			t.put(dest, entry{kind: tar.TypeDir, mode: 0o755})
		case info.Mode()&fs.ModeSymlink != 0:
			target, err := os.Readlink(file)
			if err != nil {
				return err
			}
			t.link(dest, target)
		default:
			content, err := os.ReadFile(file)
			if err != nil {
				return err
			}
			mode := int64(0o644) // whatever the user's umask was
			if info.Mode()&0o100 != 0 {
				mode = 0o755
			}
			t.put(dest, entry{kind: tar.TypeReg, mode: mode, content: content})
		}
		return nil
	})
}

// copyProgram adds a program of this machine, and its shared libraries at the paths where the loader found them.
func (t tree) copyProgram(path, program string) error {
	source, err := exec.LookPath(program)
	if err != nil {
		return fmt.Errorf("install it first: %w", err)
	}
	// ldd does not name the loader of a program that needs no library.
	loader, err := loaderOf(source)
	if err != nil {
		return fmt.Errorf("%s: %w", source, err)
	}
	var listing []byte
	if loader != "" {
		// Only the paths are read, which are the same in any language.
		if listing, err = exec.Command("ldd", source).CombinedOutput(); err != nil {
			return fmt.Errorf("ldd %s: %w: %s", source, err, listing)
		}
	}
	for _, word := range append(strings.Fields(string(listing)), loader) {
		if !filepath.IsAbs(word) {
			continue
		}
		if err := t.copy(word, word); err != nil {
			return err
		}
	}
	return t.copy(path, source)
}

// loaderOf returns the path of the dynamic loader that a program asks for, or "".
func loaderOf(program string) (string, error) {
	file, err := elf.Open(program)
	if err != nil {
		return "", err
	}
	defer func() { _ = file.Close() }()
	section := file.Section(".interp")
	if section == nil {
		return "", nil
	}
	path, err := section.Data()
	return strings.TrimRight(string(path), "\x00"), err
}

// concatenate adds one file that holds all the files of a folder.
func (t tree) concatenate(path, dir string) error {
	files, err := os.ReadDir(dir)
	if err != nil {
		return err
	}
	var all []byte
	for _, file := range files {
		content, err := os.ReadFile(filepath.Join(dir, file.Name()))
		if err != nil {
			return err
		}
		all = append(append(all, content...), '\n')
	}
	t.put(path, entry{kind: tar.TypeReg, mode: 0o644, content: all})
	return nil
}

// archive returns the tree as a tar file that has no times or owners in it, with a /tmp for everyone.
func (t tree) archive() ([]byte, error) {
	t.put("/tmp", entry{kind: tar.TypeDir, mode: 0o1777})
	var buf bytes.Buffer
	w := tar.NewWriter(&buf)
	for _, path := range slices.Sorted(maps.Keys(t)) {
		e := t[path]
		header := tar.Header{Name: path[1:], Typeflag: e.kind, Mode: e.mode, Linkname: e.target, Size: int64(len(e.content))}
		if err := w.WriteHeader(&header); err != nil {
			return nil, err
		}
		if _, err := w.Write(e.content); err != nil {
			return nil, err
		}
	}
	err := w.Close()
	return buf.Bytes(), err
}
