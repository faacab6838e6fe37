CREATE TABLE customers (
    id text PRIMARY KEY,
    discount numeric NOT NULL,
    blocked boolean NOT NULL
);

INSERT INTO customers VALUES ('C-100', 0, false), ('C-200', 10, false), ('C-300', 5, true);
