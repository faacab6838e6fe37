<?xml version="1.0" encoding="UTF-8"?>
<!-- Ten made-up payments. The 4th has a wrong IBAN, the 6th is for zero, and the 8th is not in euros. -->
<Document xmlns="urn:iso:std:iso:20022:tech:xsd:pain.001.001.09">
  <CstmrCdtTrfInitn>
    <GrpHdr>
      <MsgId>SUPPLIERS-2026-12</MsgId>
      <CreDtTm>2026-12-14T08:15:00</CreDtTm>
      <NbOfTxs>10</NbOfTxs>
      <CtrlSum>7775.19</CtrlSum>
      <InitgPty><Nm>Sample Trading GmbH</Nm></InitgPty>
    </GrpHdr>
    <PmtInf>
      <PmtInfId>WEEK-51</PmtInfId>
      <PmtMtd>TRF</PmtMtd>
      <NbOfTxs>10</NbOfTxs>
      <CtrlSum>7775.19</CtrlSum>
      <PmtTpInf><SvcLvl><Cd>SEPA</Cd></SvcLvl></PmtTpInf>
      <ReqdExctnDt><Dt>2026-12-15</Dt></ReqdExctnDt>
      <Dbtr><Nm>Sample Trading GmbH</Nm></Dbtr>
      <DbtrAcct><Id><IBAN>DE29100100100987654321</IBAN></Id></DbtrAcct>
      <DbtrAgt><FinInstnId><BICFI>TESTDEFFXXX</BICFI></FinInstnId></DbtrAgt>
      <ChrgBr>SLEV</ChrgBr>
      <CdtTrfTxInf>
        <PmtId><EndToEndId>INV-1001</EndToEndId></PmtId>
        <Amt><InstdAmt Ccy="EUR">1250.00</InstdAmt></Amt>
        <Cdtr><Nm>Harbour Paper &amp; Print GmbH</Nm></Cdtr>
        <CdtrAcct><Id><IBAN>DE28100100100123456701</IBAN></Id></CdtrAcct>
        <RmtInf><Ustrd>Invoice 1001</Ustrd></RmtInf>
      </CdtTrfTxInf>
      <CdtTrfTxInf>
        <PmtId><EndToEndId>INV-1002</EndToEndId></PmtId>
        <Amt><InstdAmt Ccy="EUR">89.90</InstdAmt></Amt>
        <Cdtr><Nm>Atelier Lumière SARL</Nm></Cdtr>
        <CdtrAcct><Id><IBAN>FR7630004000010001234567830</IBAN></Id></CdtrAcct>
        <RmtInf><Ustrd>Invoice 1002</Ustrd></RmtInf>
      </CdtTrfTxInf>
      <CdtTrfTxInf>
        <PmtId><EndToEndId>INV-1003</EndToEndId></PmtId>
        <Amt><InstdAmt Ccy="EUR">430.25</InstdAmt></Amt>
        <Cdtr><Nm>Noord Fietsen B.V.</Nm></Cdtr>
        <CdtrAcct><Id><IBAN>NL07TEST0123456703</IBAN></Id></CdtrAcct>
        <RmtInf><Ustrd>Invoice 1003</Ustrd></RmtInf>
      </CdtTrfTxInf>
      <CdtTrfTxInf>
        <PmtId><EndToEndId>INV-1004</EndToEndId></PmtId>
        <Amt><InstdAmt Ccy="EUR">75.00</InstdAmt></Amt>
        <Cdtr><Nm>Talleres del Sur S.L.</Nm></Cdtr>
        <CdtrAcct><Id><IBAN>ES6400490001512345678900</IBAN></Id></CdtrAcct>
        <RmtInf><Ustrd>Invoice 1004</Ustrd></RmtInf>
      </CdtTrfTxInf>
      <CdtTrfTxInf>
        <PmtId><EndToEndId>INV-1005</EndToEndId></PmtId>
        <Amt><InstdAmt Ccy="EUR">19.99</InstdAmt></Amt>
        <Cdtr><Nm>Alpenstrom AG</Nm></Cdtr>
        <CdtrAcct><Id><IBAN>AT621200000012345605</IBAN></Id></CdtrAcct>
        <RmtInf><Ustrd>Invoice 1005</Ustrd></RmtInf>
      </CdtTrfTxInf>
      <CdtTrfTxInf>
        <PmtId><EndToEndId>INV-1006</EndToEndId></PmtId>
        <Amt><InstdAmt Ccy="EUR">0.00</InstdAmt></Amt>
        <Cdtr><Nm>Vela Logistica S.r.l.</Nm></Cdtr>
        <CdtrAcct><Id><IBAN>IT02X0100003200000001234506</IBAN></Id></CdtrAcct>
        <RmtInf><Ustrd>Invoice 1006</Ustrd></RmtInf>
      </CdtTrfTxInf>
      <CdtTrfTxInf>
        <PmtId><EndToEndId>INV-1007</EndToEndId></PmtId>
        <Amt><InstdAmt Ccy="EUR">5400.00</InstdAmt></Amt>
        <Cdtr><Nm>Kuusi Puutyö Oy</Nm></Cdtr>
        <CdtrAcct><Id><IBAN>FI9012345600000707</IBAN></Id></CdtrAcct>
        <RmtInf><Ustrd>Invoice 1007</Ustrd></RmtInf>
      </CdtTrfTxInf>
      <CdtTrfTxInf>
        <PmtId><EndToEndId>INV-1008</EndToEndId></PmtId>
        <Amt><InstdAmt Ccy="USD">310.00</InstdAmt></Amt>
        <Cdtr><Nm>Liffey Software Ltd</Nm></Cdtr>
        <CdtrAcct><Id><IBAN>IE57TEST99000012345608</IBAN></Id></CdtrAcct>
        <RmtInf><Ustrd>Invoice 1008</Ustrd></RmtInf>
      </CdtTrfTxInf>
      <CdtTrfTxInf>
        <PmtId><EndToEndId>INV-1009</EndToEndId></PmtId>
        <Amt><InstdAmt Ccy="EUR">185.76</InstdAmt></Amt>
        <Cdtr><Nm>Brouwerij De Brug</Nm></Cdtr>
        <CdtrAcct><Id><IBAN>BE49001123456709</IBAN></Id></CdtrAcct>
        <RmtInf><Ustrd>Invoice 1009</Ustrd></RmtInf>
      </CdtTrfTxInf>
      <CdtTrfTxInf>
        <PmtId><EndToEndId>INV-1010</EndToEndId></PmtId>
        <Amt><InstdAmt Ccy="EUR">14.29</InstdAmt></Amt>
        <Cdtr><Nm>Casa do Azulejo Lda</Nm></Cdtr>
        <CdtrAcct><Id><IBAN>PT37000100001234567891010</IBAN></Id></CdtrAcct>
        <RmtInf><Ustrd>Invoice 1010</Ustrd></RmtInf>
      </CdtTrfTxInf>
    </PmtInf>
  </CstmrCdtTrfInitn>
</Document>
