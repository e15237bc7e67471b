package trafficspec

import (
	"strings"
	"time"
	_ "time/tzdata" // The manager's image has no zone files.

	"github.com/robfig/cron/v3"
	"k8s.io/apimachinery/pkg/util/validation/field"

	"ctrlmesh.dev/ctrlmesh/internal/rules"
)

type window struct {
	schedule cron.Schedule
	zone     *time.Location
	duration time.Duration
}

func parseWindow(path *field.Path, spec rules.Window) (w window, errs field.ErrorList) {
	var err error
	w.duration = spec.Duration
	if w.zone, err = time.LoadLocation(strings.TrimSpace(spec.TimeZone)); err != nil || w.zone == time.Local {
		errs = append(errs, field.Invalid(path.Child("timeZone"), spec.TimeZone, "must be a name from the time zone database, such as Europe/Berlin or UTC"))
	}
	invalid := func(why string) (window, field.ErrorList) {
		return w, append(errs, field.Invalid(path.Child("schedule"), spec.Schedule, why))
	}
	text := strings.TrimSpace(spec.Schedule)
	if strings.Contains(text, "TZ=") {
		return invalid("give the zone in timeZone")
	}
	if strings.HasPrefix(text, "@every") {
		return invalid("must name times of day, such as 0 */6 * * *")
	}
	if w.schedule, err = cron.ParseStandard("TZ=UTC " + text); err != nil {
		return invalid("must be minute, hour, day of month, month and day of week, such as 0 2 * * SAT: " + err.Error())
	}
	if w.schedule.Next(time.Unix(0, 0)).IsZero() {
		return invalid("names a day that never comes")
	}
	return w, errs
}

// never is as far as the library looks.
func never(now time.Time) time.Time { return now.AddDate(5, 0, 0).Truncate(24 * time.Hour) }

// opening returns the start of the first span that ends after now. The schedule runs on the wall clock: a time that summer
// time skips opens the window when the clock has moved on by as much, and one that comes twice opens it once.
func (w window) opening(now time.Time) time.Time {
	const longestShift = 2 * time.Hour
	for wall := wallClock(now.Add(-w.duration).In(w.zone)).Add(-longestShift); ; {
		if wall = w.schedule.Next(wall); wall.IsZero() {
			return never(now)
		}
		start := time.Date(wall.Year(), wall.Month(), wall.Day(), wall.Hour(), wall.Minute(), 0, 0, w.zone)
		if start = start.Add(max(0, wall.Sub(wallClock(start)))); start.Add(w.duration).After(now) {
			return start.UTC()
		}
	}
}

// wallClock returns the time in UTC at which a clock shows what t's does.
func wallClock(t time.Time) time.Time {
	_, offset := t.Zone()
	return t.UTC().Add(time.Duration(offset) * time.Second)
}

// Windows returns when the next of some windows opens, or the zero time if one is open or there is none. change is when
// that answer may be another. A window that cannot be read never opens.
func Windows(specs []rules.Window, now time.Time) (opensAt, change time.Time) {
	for _, spec := range specs {
		start := never(now)
		if w, errs := parseWindow(nil, spec); len(errs) == 0 {
			start = w.opening(now)
		}
		if !start.After(now) {
			return time.Time{}, start.Add(spec.Duration)
		}
		if opensAt.IsZero() || start.Before(opensAt) {
			opensAt = start
		}
	}
	return opensAt, opensAt
}
