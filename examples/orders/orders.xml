<?xml version="1.0" encoding="UTF-8"?>
<Orders xmlns="urn:example:orders">
  <Purchase id="P-1">
    <Customer>C-100</Customer><Article>Drill</Article>
    <Quantity>3</Quantity><UnitPrice>19.99</UnitPrice>
  </Purchase>
  <Rental id="R-1">
    <Customer>C-200</Customer><Article>Scaffold</Article>
    <From>2026-03-02</From><To>2026-03-11</To><DailyRate>40.00</DailyRate>
  </Rental>
  <Purchase id="P-2">
    <Customer>C-200</Customer><Article>Ladder</Article>
    <Quantity>1</Quantity><UnitPrice>84.45</UnitPrice>
  </Purchase>
  <Purchase id="P-3">
    <Customer>C-999</Customer><Article>Saw</Article>
    <Quantity>0</Quantity><UnitPrice>31.50</UnitPrice>
  </Purchase>
  <Rental id="R-2">
    <Customer>C-300</Customer><Article>Mixer</Article>
    <From>2026-03-09</From><To>2026-03-06</To><DailyRate>25.00</DailyRate>
  </Rental>
</Orders>
