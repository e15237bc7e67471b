package v1alpha1

import "encoding/json"

// The apiserver accepts values in a status that Go cannot read, such as a time with a lower-case "t". One such object
// would fail every list of its kind, in all namespaces. So a status that cannot be read counts as empty, and the manager
// writes it anew.

// UnmarshalJSON reads a status, or leaves it empty.
func (s *ShardingConfigStatus) UnmarshalJSON(data []byte) error {
	type plain ShardingConfigStatus
	return decodeOrClear(data, (*plain)(s))
}

// UnmarshalJSON reads a status, or leaves it empty.
func (s *CircuitBreakerStatus) UnmarshalJSON(data []byte) error {
	type plain CircuitBreakerStatus
	return decodeOrClear(data, (*plain)(s))
}

// UnmarshalJSON reads a status, or leaves it empty.
func (s *FaultInjectionStatus) UnmarshalJSON(data []byte) error {
	type plain FaultInjectionStatus
	return decodeOrClear(data, (*plain)(s))
}

// UnmarshalJSON reads a status, or leaves it empty.
func (s *CacheFilterStatus) UnmarshalJSON(data []byte) error {
	type plain CacheFilterStatus
	return decodeOrClear(data, (*plain)(s))
}

func decodeOrClear[T any](data []byte, status *T) error {
	if json.Unmarshal(data, status) != nil {
		*status = *new(T)
	}
	return nil
}
