package election

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
)

func TestEveryClientsDuration(t *testing.T) {
	for member, want := range map[string]time.Duration{
		`"leaseDurationSeconds":15`:   15 * time.Second,
		`"leaseDurationSeconds":"17"`: 17 * time.Second,
		`"leaseDuration":"PT1M30S"`:   90 * time.Second,
		`"leaseDuration":2.500000000`: 2500 * time.Millisecond,
		`"leaseDuration":"soon"`:      0,
	} {
		var lock Object
		lock.Metadata.Annotations = map[string]string{RecordAnnotation: `{"holderIdentity":"me",` + member + `}`}
		assert.Equal(t, Record{HolderIdentity: new("me"), StatedDuration: want}, lock.Record(ConfigMap), member)
	}
}
