from livetrack.core.timing import IntervalTimer


def test_timer_expires_once_per_interval():
    timer = IntervalTimer()
    assert [t_s for t_s in range(-3, 8) if timer.restart_if_expired(t_s, 4)] == [-3, 1, 5]
    timer.expire_now()
    assert timer.restart_if_expired(7, 4)
