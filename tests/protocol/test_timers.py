from support import decisions as d


async def test_a_timer_keeps_its_milliseconds_and_frees_its_id(server):
    await server.start()
    await server.decide(d.timer(0.25))
    await server.clock.advance(0.249)
    assert await server.story(after=4) == "TimerStarted"
    await server.clock.advance(0.001)
    assert await server.story(after=5) == "TimerFired DecisionScheduled"
    await server.decide(d.timer(1), d.cancel_timer(), d.timer(2), d.cancel_timer("unknown"))
    assert (
        await server.story(after=9) == "TimerStarted TimerCanceled TimerStarted CancelTimerFailed"
    )
    assert (await server.last("CancelTimerFailed")).cause == "TIMER_ID_UNKNOWN"


async def test_a_timer_outlasts_a_restart_and_fires_late_rather_than_never(server):
    await server.start(timeout=10**8)
    await server.decide(d.timer(86400, "day"), d.timer(30 * 86400, "month"))
    await server.restart(down_for=2 * 86400)
    assert (await server.last("TimerFired")).timer_id == "day"
    await server.clock.jump(28 * 86400 - 1)
    assert (await server.last("TimerFired")).timer_id == "day"
    await server.clock.advance(1)
    assert (await server.last("TimerFired")).timer_id == "month"


async def test_cancel_takes_back_a_buffered_firing_and_lets_the_run_close(server):
    await server.start()
    await server.decide(d.timer(1), force_create_new_decision_task=True)
    task = await server.decision()
    await server.clock.advance(1)
    await server.answer(task, d.cancel_timer(), d.complete())
    assert await server.story(after=7) == "DecisionCompleted TimerCanceled WorkflowCompleted"
    assert (await server.last("TimerCanceled")).started_event_id == 5


async def test_an_id_can_be_reused_while_its_firing_is_buffered(server):
    await server.start()
    await server.decide(d.timer(1), force_create_new_decision_task=True)
    task = await server.decision()
    await server.clock.advance(1)
    await server.answer(task, d.timer(5))
    await server.decide(d.cancel_timer())
    assert (await server.last("TimerCanceled")).started_event_id == 9


async def test_many_timers_of_many_runs_fire_in_order_and_on_time(server):
    for id in "abcdefghijkl":
        await server.start(id)
        await server.decide(*(d.timer(100 - n, str(n)) for n in range(100)))
    for second in (1, 2, 70, 100):
        await server.clock.advance(second - (server.clock.now() // 10**6) % 3600)
        for id in "al":
            fired = [e.timer_fired_event_attributes.timer_id for e in await server.history(id)]
            assert [n for n in fired if n] == [str(99 - n) for n in range(second)]
