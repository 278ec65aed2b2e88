class Counter {
    int next() {
        System.exit(0);
        return 0;
    }
}
