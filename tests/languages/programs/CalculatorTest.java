import static org.junit.jupiter.api.Assertions.assertEquals;

import org.junit.jupiter.api.Disabled;
import org.junit.jupiter.api.Test;

class CalculatorTest {
    @Test
    void addsZero() {
        assertEquals(1, Calculator.add(1, 0));
    }

    @Test
    void subtractsZero() {
        assertEquals(1, Calculator.subtract(1, 0));
    }

    @Test
    @Disabled("next week")
    void divides() {}
}
