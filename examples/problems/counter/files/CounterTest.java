import static org.junit.jupiter.api.Assertions.assertEquals;

import org.junit.jupiter.api.Test;

class CounterTest {
    @Test
    void startsAtZero() {
        assertEquals(0, new Counter().next());
    }

    @Test
    void countsUp() {
        Counter counter = new Counter();
        counter.next();
        assertEquals(1, counter.next());
    }
}
