package trafficspec

import (
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

func TestWindows(t *testing.T) {
	const open = ""
	for _, test := range []struct{ name, schedule, zone, now, opensAt string }{
		{"before, in winter", "0 2 * * SAT", "Europe/Berlin", "2027-03-27T00:59:59Z", "2027-03-27T01:00:00Z"},
		{"at the start", "0 2 * * SAT", "Europe/Berlin", "2027-03-27T01:00:00Z", open},
		{"the last second", "0 2 * * sat", "Europe/Berlin", "2027-03-27T01:59:59Z", open},
		{"at the end, and summer comes", "0 2 * * SAT", "Europe/Berlin", "2027-03-27T02:00:00Z", "2027-04-03T00:00:00Z"},
		{"an hour that is skipped", "30 2 * * SUN", "Europe/Berlin", "2027-03-27T12:00:00Z", "2027-03-28T01:30:00Z"},
		{"the same, west of Greenwich", "30 2 * * SUN", "America/New_York", "2027-03-13T12:00:00Z", "2027-03-14T07:30:00Z"},
		{"an hour that comes twice opens once", "0 1 * * SUN", "America/New_York", "2027-11-07T06:30:00Z", "2027-11-14T06:00:00Z"},
		{"half an hour off", " 0  9 * * * ", "Asia/Kolkata", "2027-01-01T00:00:00Z", "2027-01-01T03:30:00Z"},
		{"across midnight", "30 23 * * *", "", "2027-01-02T00:15:00Z", open},
		{"a word", "@daily", "UTC", "2027-01-02T01:15:00Z", "2027-01-03T00:00:00Z"},
		{"always", "* * * * *", "", "2027-01-02T01:15:00Z", open},
	} {
		now, err := time.Parse(time.RFC3339, test.now)
		require.NoError(t, err)
		opensAt, change := Windows([]rules.Window{{Schedule: "0 0 1 1 *", Duration: time.Second, TimeZone: "Pacific/Auckland"}, {Schedule: test.schedule, Duration: time.Hour, TimeZone: test.zone}}, now)
		if assert.True(t, change.After(now), test.name); test.opensAt == open {
			assert.Zero(t, opensAt, test.name)
		} else {
			assert.Equal(t, test.opensAt, opensAt.Format(time.RFC3339), test.name)
		}
	}
}

func TestBadWindows(t *testing.T) {
	for window, cause := range map[rules.Window]string{
		{Schedule: ""}:                                     "exactly 5 fields",
		{Schedule: "0 0 2 * * SAT"}:                        "exactly 5 fields",
		{Schedule: "0 25 * * *"}:                           "above maximum (23)",
		{Schedule: "0 2 30 2 *"}:                           "never comes",
		{Schedule: "CRON_TZ=UTC 0 2 * * *"}:                "give the zone in timeZone",
		{Schedule: "@every 1h"}:                            "times of day",
		{Schedule: "0 2 * * *", TimeZone: "Europe/Berlim"}: "time zone database",
		{Schedule: "0 2 * * *", TimeZone: "Local"}:         "time zone database",
	} {
		_, errs := parseWindow(field.NewPath("window"), window)
		assert.ErrorContains(t, errs.ToAggregate(), cause, "%+v", window)
	}
}
