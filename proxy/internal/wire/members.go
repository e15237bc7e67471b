package wire

import "encoding/json"

// members is a JSON object whose values stay as they came.
type members map[string]json.RawMessage

func editMembers(text []byte, edit func(members) error) ([]byte, error) {
	var object members
	if err := json.Unmarshal(text, &object); err != nil {
		return nil, err
	}
	if err := edit(object); err != nil {
		return nil, err
	}
	return json.Marshal(object)
}

func editElements(text []byte, edit func([]byte) ([]byte, error)) ([]byte, error) {
	var elements []json.RawMessage
	err := json.Unmarshal(text, &elements)
	for i := 0; err == nil && i < len(elements); i++ {
		elements[i], err = edit(elements[i])
	}
	if err != nil {
		return nil, err
	}
	return json.Marshal(elements)
}

// text returns a member that is a string, and "" for any other.
func (m members) text(key string) string {
	var s string
	_ = json.Unmarshal(m[key], &s)
	return s
}

func (m members) edit(key string, edit func([]byte) ([]byte, error)) (err error) {
	if value, ok := m[key]; ok {
		m[key], err = edit(value)
	}
	return err
}

func (m members) swap(key, from, to string) {
	if value, ok := m[key]; ok {
		m[key] = swapText(value, from, to)
	}
}

// swapText replaces a JSON value that is the string from.
func swapText(value []byte, from, to string) []byte {
	var s string
	if json.Unmarshal(value, &s) != nil || s != from {
		return value
	}
	value, _ = json.Marshal(to) // A string always encodes.
	return value
}
